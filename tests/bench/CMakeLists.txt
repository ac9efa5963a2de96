find_package(benchmark CONFIG REQUIRED)

add_executable(sampling_bench sampling_bench.cc)
set_target_properties(sampling_bench PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
target_link_libraries(sampling_bench PRIVATE thaw_sampler benchmark::benchmark_main)

add_executable(agreement_bench agreement_bench.cc)
set_target_properties(agreement_bench PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
target_link_libraries(agreement_bench PRIVATE thaw_exhaustive_integral thaw_likelihood_job)

add_executable(recovery_bench recovery_bench.cc)
set_target_properties(recovery_bench PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
target_link_libraries(recovery_bench PRIVATE thaw_likelihood_matrix)

add_executable(service_bench service_bench.cc)
set_target_properties(service_bench PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/tally)
target_link_libraries(service_bench PRIVATE tally_options thaw_program thaw_server)
target_compile_definitions(service_bench PRIVATE TALLY_DIR="${PROJECT_BINARY_DIR}/tests/tally")
target_compile_options(service_bench PRIVATE -O0)
add_dependencies(service_bench tally_programs)

add_executable(transport_bench transport_bench.cc)
set_target_properties(transport_bench PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
target_link_libraries(transport_bench PRIVATE thaw_io thaw_point_sets)
