find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

file(GLOB bindings CONFIGURE_DEPENDS bindings/*.cpp)
nanobind_add_module(anymul_python NB_SUPPRESS_WARNINGS ${bindings})
target_link_libraries(anymul_python PRIVATE anymul)
target_include_directories(anymul_python PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_compile_definitions(anymul_python PRIVATE ANYMUL_VERSION="${PROJECT_VERSION}")

# The build tree holds a whole package, made of links: put this folder on PYTHONPATH to use it.
set(package ${CMAKE_CURRENT_BINARY_DIR}/anymul)
set_target_properties(anymul_python PROPERTIES OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${package}
                      BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH $ORIGIN)
add_custom_command(TARGET anymul_python POST_BUILD COMMAND ${CMAKE_COMMAND} -E create_symlink
                   $<TARGET_FILE:anymul> ${package}/$<TARGET_SONAME_FILE_NAME:anymul>)
file(MAKE_DIRECTORY ${package})
file(GLOB entries CONFIGURE_DEPENDS anymul/*)
list(FILTER entries EXCLUDE REGEX "__pycache__$")
foreach(entry IN LISTS entries)
  cmake_path(GET entry FILENAME name)
  file(CREATE_LINK ${entry} ${package}/${name} SYMBOLIC)
endforeach()

if(SKBUILD)
  install(TARGETS anymul anymul_cli anymul_python
          LIBRARY DESTINATION anymul COMPONENT python
          RUNTIME DESTINATION anymul COMPONENT python)
  # The wheel holds its own copies. Those that were fetched are static, and need none.
  set_target_properties(anymul anymul_cli PROPERTIES INSTALL_RPATH $ORIGIN)
  foreach(library fmt::fmt hwy::hwy)
    get_target_property(type ${library} TYPE)
    if(type STREQUAL SHARED_LIBRARY)
      install(FILES $<TARGET_FILE:${library}> DESTINATION anymul COMPONENT python
              RENAME $<TARGET_SONAME_FILE_NAME:${library}>)
    endif()
  endforeach()
endif()
