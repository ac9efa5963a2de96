thaw_library(thaw_cli
  SOURCES cli.cc embedded_server.cc job_runner.cc local_files.cc out_folder.cc progress.cc upload.cc
  LINKS thaw_command_line thaw_wire absl::synchronization OpenMP::OpenMP_CXX)

add_executable(thaw main.cc)
target_link_libraries(thaw PRIVATE thaw_cli)
# It starts them, and they must come from the same sources.
add_dependencies(thaw thaw-server thaw-worker)
