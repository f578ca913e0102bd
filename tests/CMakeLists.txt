file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
# The command line's tests, the fuzzers and the releases' programs are programs of their own.
list(FILTER sources EXCLUDE REGEX "^${CMAKE_CURRENT_SOURCE_DIR}/(cli|fuzz|release)/")
if(NOT ANYMUL_CUDA)
  list(FILTER sources EXCLUDE REGEX "^${CMAKE_CURRENT_SOURCE_DIR}/cuda/")
endif()

add_executable(anymul_tests ${sources})
target_include_directories(anymul_tests PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(anymul_tests PRIVATE anymul_internal GTest::gtest_main)
# The library does the work, so optimising the tests would only lengthen the build.
file(GLOB support CONFIGURE_DEPENDS support/*.cpp)
list(REMOVE_ITEM sources ${support})
set_source_files_properties(${sources} PROPERTIES COMPILE_OPTIONS -O0)
set_source_files_properties(${support} PROPERTIES COMPILE_OPTIONS -O1)

include(GoogleTest)
gtest_discover_tests(anymul_tests DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES)

add_test(NAME exported_symbols COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM} -DLIBRARY=$<TARGET_FILE:anymul>
         -P ${CMAKE_CURRENT_SOURCE_DIR}/exported_symbols.cmake)

# A user's program, as it was written against the release.
add_executable(release_program release/0.1.0/program.cpp)
target_compile_options(release_program PRIVATE -O0)
target_link_libraries(release_program PRIVATE anymul)
add_test(NAME release_program COMMAND release_program)

if(ANYMUL_CLI)
  add_executable(anymul_cli_tests cli/checks_test.cpp)
  target_compile_options(anymul_cli_tests PRIVATE -O0)
  target_link_libraries(anymul_cli_tests PRIVATE anymul_commands GTest::gtest_main)
  gtest_discover_tests(anymul_cli_tests DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60)
endif()

if(ANYMUL_EXAMPLES)
  add_test(NAME demo COMMAND fashion_mnist trunc:bits=8,cut=0)
  set_tests_properties(demo PROPERTIES
                       PASS_REGULAR_EXPRESSION "exact +92\\.[0-9]+%.*cut=0 +92\\.[0-9]+%")
  if(ANYMUL_CUDA)
    add_test(NAME plan_interface COMMAND plan_interface)
    set_tests_properties(plan_interface PROPERTIES SKIP_RETURN_CODE 77)
  endif()
endif()

# A program without a sanitizer's runtime cannot load a library that needs one.
if(NOT CMAKE_CXX_FLAGS MATCHES -fsanitize)
  set(prefix ${CMAKE_CURRENT_BINARY_DIR}/prefix)
  foreach(component library development)
    add_test(NAME install_${component} COMMAND ${CMAKE_COMMAND} --install ${PROJECT_BINARY_DIR}
             --prefix ${prefix} --component ${component})
    set_tests_properties(install_${component} PROPERTIES FIXTURES_SETUP installed)
  endforeach()
  add_test(NAME find_package COMMAND ${CMAKE_CTEST_COMMAND}
           --build-and-test ${PROJECT_SOURCE_DIR}/examples/find_package ${CMAKE_CURRENT_BINARY_DIR}/user
           --build-generator ${CMAKE_GENERATOR} --build-options -DCMAKE_PREFIX_PATH=${prefix}
           --test-command first_product)
  set_tests_properties(find_package PROPERTIES FIXTURES_REQUIRED installed
                       PASS_REGULAR_EXPRESSION "exact gives 65088")
endif()
