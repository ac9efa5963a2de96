thaw_library(thaw_cli
  SOURCES cli.cc completion.cc control.cc embedded_server.cc job_runner.cc listings.cc
          local_files.cc out_folder.cc pipeline.cc progress.cc session.cc upload.cc
  LINKS thaw_wire)
target_compile_options(thaw_cli PRIVATE -O1)
set_target_properties(thaw_cli PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

add_executable(thaw main.cc)
target_link_libraries(thaw PRIVATE thaw_cli)
# It starts them, and they must come from the same sources.
add_dependencies(thaw thaw-server thaw-worker)
foreach(shell bash fish)  # For deploy/install.cmake.
  add_custom_command(TARGET thaw POST_BUILD
    COMMAND thaw completion ${shell} > ${PROJECT_BINARY_DIR}/install/${shell})
endforeach()
