set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

add_executable(winograd_bench winograd.cpp)
target_link_libraries(winograd_bench PRIVATE anymul_internal)

add_executable(fit_costs fit_costs.cpp)
target_link_libraries(fit_costs PRIVATE anymul_internal)
