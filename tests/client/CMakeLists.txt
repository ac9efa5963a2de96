# Also with the tests of the server and of the worker's daemon, which need the same heavy headers.
thaw_test(programs_test SOURCES command_line_test.cc files_test.cc manual_test.cc progress_test.cc
  LINKS tally_options thaw_cli thaw_daemon thaw_server re2)
target_compile_definitions(programs_test PRIVATE THAW_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_compile_options(programs_test PRIVATE -O0)
set_target_properties(programs_test PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

foreach(part Client Manual)
  string(TOLOWER test_${part} module)
  add_test(NAME Python.${part} COMMAND ${THAW_PYTHON} -B -m unittest ${module})
  set(path ${CMAKE_CURRENT_SOURCE_DIR}/python:${PROJECT_SOURCE_DIR}/tests/service:${PROJECT_BINARY_DIR}/python)
  set_tests_properties(Python.${part} PROPERTIES TIMEOUT 600
    ENVIRONMENT "THAW_PROGRAMS=${CMAKE_RUNTIME_OUTPUT_DIRECTORY};PYTHONPATH=${path}")
endforeach()

add_executable(print_option_reference option_reference.cc)
set_target_properties(print_option_reference PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
target_link_libraries(print_option_reference PRIVATE thaw_flags)

set(page ${PROJECT_SOURCE_DIR}/docs/options.md)
add_custom_target(option_reference COMMAND print_option_reference > ${page})
add_test(NAME OptionReference.IsCurrent
  COMMAND sh -c [["$0" | diff "$1" - || ! echo "To update it, build the target option_reference."]]
          $<TARGET_FILE:print_option_reference> ${page})
