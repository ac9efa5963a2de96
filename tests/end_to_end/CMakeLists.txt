thaw_test(end_to_end_test
  SOURCES devices_test.cc embedded_test.cc free_energy_test.cc pipeline_test.cc remote_test.cc
  LINKS thaw_program thaw_synthetic_set nlohmann_json::nlohmann_json)
target_compile_definitions(end_to_end_test PRIVATE
  EMULATED_MODULE="$<TARGET_FILE:thaw_emulated_module>"
  PROGRAM_DIR="$<TARGET_FILE_DIR:thaw>"
  TALLY_DIR="${PROJECT_BINARY_DIR}/tests/tally")
target_compile_options(end_to_end_test PRIVATE -O0)
set_target_properties(end_to_end_test PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
add_dependencies(end_to_end_test tally_programs thaw thaw_emulated_module)

add_test(NAME WebPage.InChromium COMMAND ${PROJECT_SOURCE_DIR}/tests/service/web_page.py)
set_tests_properties(WebPage.InChromium PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 300
  ENVIRONMENT "THAW_PROGRAMS=${PROJECT_BINARY_DIR}/tests/tally;PYTHONDONTWRITEBYTECODE=1")
