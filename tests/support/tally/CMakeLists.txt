# The three programs once more, in a folder of their own, with the command `tally` alone.
set(folder ${PROJECT_BINARY_DIR}/tests/tally)
thaw_proto_library(tally_options SOURCES tally.proto LINKS thaw_options)

add_executable(tally_worker worker.cc)
target_link_libraries(tally_worker PRIVATE tally_options thaw_daemon)
set_target_properties(tally_worker PROPERTIES OUTPUT_NAME thaw-worker RUNTIME_OUTPUT_DIRECTORY ${folder})

add_executable(tally_client thaw.cc)
target_link_libraries(tally_client PRIVATE tally_options thaw_cli)
set_target_properties(tally_client PROPERTIES OUTPUT_NAME thaw RUNTIME_OUTPUT_DIRECTORY ${folder})

add_custom_command(OUTPUT ${folder}/thaw-server DEPENDS thaw-server
  COMMAND ${CMAKE_COMMAND} -E copy $<TARGET_FILE:thaw-server> ${folder}/thaw-server)
add_custom_target(tally_programs DEPENDS tally_client tally_worker ${folder}/thaw-server)
