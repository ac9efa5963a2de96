thaw_test(client_test SOURCES command_line_test.cc files_test.cc progress_test.cc
  LINKS thaw_cli tally_options)

add_executable(print_option_reference option_reference.cc)
set_target_properties(print_option_reference PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
target_link_libraries(print_option_reference PRIVATE thaw_control_options thaw_flags thaw_program_options)

set(page ${PROJECT_SOURCE_DIR}/docs/options.md)
add_custom_target(option_reference COMMAND print_option_reference > ${page})
add_test(NAME OptionReference.IsCurrent
  COMMAND sh -c [["$0" | diff "$1" - || ! echo "To update it, build the target option_reference."]]
          $<TARGET_FILE:print_option_reference> ${page})
