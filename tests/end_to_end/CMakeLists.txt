thaw_test(service_test SOURCES embedded_test.cc remote_test.cc
  LINKS thaw_program nlohmann_json::nlohmann_json)
target_compile_definitions(service_test PRIVATE TALLY_DIR="${PROJECT_BINARY_DIR}/tests/tally")
add_dependencies(service_test tally_programs)

thaw_test(free_energy_test SOURCES free_energy_test.cc
  LINKS thaw_program thaw_synthetic_set nlohmann_json::nlohmann_json)
target_compile_definitions(free_energy_test PRIVATE THAW_PROGRAM="$<TARGET_FILE:thaw>")
add_dependencies(free_energy_test thaw thaw-server thaw-worker)
