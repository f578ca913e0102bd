# Everything but `main`, so that tests can link it too.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(REMOVE_ITEM sources ${CMAKE_CURRENT_SOURCE_DIR}/main.cpp)
add_library(anymul_commands STATIC ${sources})
target_include_directories(anymul_commands
  PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(anymul_commands
  PUBLIC anymul_internal PRIVATE CLI11::CLI11 fmt::fmt nlohmann_json::nlohmann_json)
# None of this is hot, so it is built for a short compile time.
target_compile_options(anymul_commands PRIVATE $<$<CONFIG:Release>:-O1>)
set_source_files_properties(parser.cpp PROPERTIES
  COMPILE_DEFINITIONS ANYMUL_VERSION="${PROJECT_VERSION}"
  COMPILE_OPTIONS -O0)
if(ANYMUL_CUDA)
  set_source_files_properties(workloads/ceilings.cpp workloads/cycles.cpp PROPERTIES
    COMPILE_DEFINITIONS ANYMUL_CUDA)
endif()

add_executable(anymul_cli main.cpp)
target_link_libraries(anymul_cli PRIVATE anymul_commands)
set_target_properties(anymul_cli PROPERTIES
  OUTPUT_NAME anymul
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
install(TARGETS anymul_cli)
