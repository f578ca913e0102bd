file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp *.cu)
if(NOT ANYMUL_CUDA)
  list(FILTER sources EXCLUDE REGEX "^${CMAKE_CURRENT_SOURCE_DIR}/(measure/)?cuda/")
endif()

add_library(anymul_objects OBJECT ${sources})
set_target_properties(anymul_objects PROPERTIES CXX_VISIBILITY_PRESET hidden
                      CUDA_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
target_include_directories(anymul_objects PUBLIC ${PROJECT_SOURCE_DIR}/include ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(anymul_objects
  PUBLIC fmt::fmt hwy::hwy Threads::Threads PRIVATE nlohmann_json::nlohmann_json)
# Without this, a loop that compares or truncates floats does not vectorise. No result changes.
set_source_files_properties(cpu/simd/gates.cpp cpu/simd/passes.cpp cpu/simd/steps.cpp
                            PROPERTIES COMPILE_OPTIONS -fno-trapping-math)
# These take long to optimise, and gain nothing by it.
set(mostly_json accumulator/saved.cpp multiplier/files/saved.cpp plan/tuning_file.cpp)
set_source_files_properties(${mostly_json} PROPERTIES COMPILE_OPTIONS -O1)
set_source_files_properties(plan/tuned.cpp PROPERTIES
                            COMPILE_DEFINITIONS ANYMUL_VERSION="${PROJECT_VERSION}")

# Parsing these again for each file is a third of a build. Developers go without: a compiler cache
# and clang-tidy cannot use the result, and it would hide a missing include.
if(NOT ANYMUL_TESTS)
  set(common <algorithm> <filesystem> <map> <mutex> <numeric> <fmt/format.h>
             ${CMAKE_CURRENT_SOURCE_DIR}/solver/backend.hpp)
  list(TRANSFORM common REPLACE ">$" "$<ANGLE-R>")
  target_precompile_headers(anymul_objects PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:${common}>")
  set_source_files_properties(${mostly_json} cpu/simd/gates.cpp cpu/simd/passes.cpp cpu/simd/steps.cpp
                              PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
endif()

# Users link this. It exports what ANYMUL_EXPORT marks, and nothing of the libraries within it.
add_library(anymul SHARED)
add_library(anymul::anymul ALIAS anymul)
target_compile_features(anymul INTERFACE cxx_std_20)
target_include_directories(anymul
  INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
            $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_libraries(anymul PRIVATE anymul_objects)
target_link_options(anymul PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(anymul PROPERTIES LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)

# The command line, the benchmarks and the tests link this, and so reach the hidden parts too.
add_library(anymul_internal STATIC EXCLUDE_FROM_ALL)
target_link_libraries(anymul_internal PUBLIC anymul_objects)

if(ANYMUL_CUDA)
  target_link_libraries(anymul_objects PUBLIC CUDA::cudart_static)
  set_source_files_properties(plan/backends.cpp api/multiply.cpp api/winograd.cpp measure/timer.cpp
                              PROPERTIES COMPILE_DEFINITIONS ANYMUL_CUDA)
  foreach(source IN LISTS sources)
    if(source MATCHES "/cuda/tensor_core/hopper/[^/]*\\.cu$")
      set_source_files_properties(${source} PROPERTIES
                                  COMPILE_OPTIONS -gencode=arch=compute_90a,code=sm_90a)
    elseif(source MATCHES "\\.cu$")
      set_source_files_properties(${source} PROPERTIES COMPILE_OPTIONS "${ANYMUL_GENCODE}")
    endif()
  endforeach()
elseif(ANYMUL_CUDA_OBSTACLE)
  set_source_files_properties(plan/backends.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON
                              COMPILE_DEFINITIONS ANYMUL_CUDA_OBSTACLE="${ANYMUL_CUDA_OBSTACLE}")
endif()
