find_package(benchmark CONFIG REQUIRED)

add_executable(sampling_bench sampling_bench.cc)
set_target_properties(sampling_bench PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
target_link_libraries(sampling_bench PRIVATE thaw_sampler benchmark::benchmark_main)
