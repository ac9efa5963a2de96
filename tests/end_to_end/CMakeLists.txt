thaw_test(service_test SOURCES embedded_test.cc pipeline_test.cc remote_test.cc
  LINKS thaw_program nlohmann_json::nlohmann_json)
target_compile_definitions(service_test PRIVATE TALLY_DIR="${PROJECT_BINARY_DIR}/tests/tally")
target_compile_options(service_test PRIVATE -O0)
add_dependencies(service_test tally_programs)

thaw_test(free_energy_test SOURCES free_energy_test.cc
  LINKS thaw_program thaw_synthetic_set nlohmann_json::nlohmann_json)
target_compile_definitions(free_energy_test PRIVATE THAW_PROGRAM="$<TARGET_FILE:thaw>")
add_dependencies(free_energy_test thaw thaw-server thaw-worker)

add_test(NAME WebPage.InChromium COMMAND ${PROJECT_SOURCE_DIR}/tests/service/web_page.py)
set_tests_properties(WebPage.InChromium PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 300
  ENVIRONMENT "THAW_PROGRAMS=${PROJECT_BINARY_DIR}/tests/tally;PYTHONDONTWRITEBYTECODE=1")

thaw_test(devices_test SOURCES devices_test.cc LINKS thaw_program)
target_compile_definitions(devices_test PRIVATE
  PROGRAM_DIR="$<TARGET_FILE_DIR:thaw>" EMULATED_MODULE="$<TARGET_FILE:thaw_emulated_module>")
target_compile_options(devices_test PRIVATE -O0)
add_dependencies(devices_test thaw thaw-server thaw-worker thaw_emulated_module)
