thaw_test(service_test SOURCES embedded_test.cc remote_test.cc
  LINKS thaw_program nlohmann_json::nlohmann_json)
target_compile_definitions(service_test PRIVATE TALLY_DIR="${PROJECT_BINARY_DIR}/tests/tally")
add_dependencies(service_test tally_programs)
