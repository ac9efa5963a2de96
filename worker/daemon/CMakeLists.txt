thaw_library(thaw_daemon SOURCES daemon.cc heartbeat.cc job_files.cc start_task.cc task_codec.cc
  LINKS thaw_command_line thaw_stage thaw_wire absl::synchronization OpenMP::OpenMP_CXX
        spdlog::spdlog)

add_executable(thaw-worker main.cc)
target_link_libraries(thaw-worker PRIVATE thaw_daemon thaw_all_stages)
