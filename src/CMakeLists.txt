file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp *.cu)
if(NOT ANYMUL_CUDA)
  list(FILTER sources EXCLUDE REGEX "^${CMAKE_CURRENT_SOURCE_DIR}/(measure/)?cuda/")
endif()

add_library(anymul SHARED ${sources})
add_library(anymul::anymul ALIAS anymul)
target_compile_features(anymul INTERFACE cxx_std_20)
target_include_directories(anymul
  PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
         $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>
  PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(anymul PRIVATE fmt::fmt hwy::hwy nlohmann_json::nlohmann_json Threads::Threads)
set_source_files_properties(plan/tuned.cpp PROPERTIES
                            COMPILE_DEFINITIONS ANYMUL_VERSION="${PROJECT_VERSION}")

if(ANYMUL_CUDA)
  target_link_libraries(anymul PRIVATE CUDA::cudart_static)
  # Keeps the static runtime apart from the one that PyTorch loads.
  target_link_options(anymul PRIVATE LINKER:--exclude-libs,ALL)
  set_source_files_properties(plan/backends.cpp api/winograd.cpp measure/timer.cpp
                              PROPERTIES COMPILE_DEFINITIONS ANYMUL_CUDA)
  foreach(source IN LISTS sources)
    if(source MATCHES "/cuda/tensor_core/hopper/[^/]*\\.cu$")
      set_source_files_properties(${source} PROPERTIES
                                  COMPILE_OPTIONS -gencode=arch=compute_90a,code=sm_90a)
    elseif(source MATCHES "\\.cu$")
      set_source_files_properties(${source} PROPERTIES COMPILE_OPTIONS "${ANYMUL_GENCODE}")
    endif()
  endforeach()
endif()
