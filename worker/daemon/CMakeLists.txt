thaw_library(thaw_daemon
  SOURCES daemon.cc devices.cc heartbeat.cc job_files.cc lease_link.cc range_cache.cc start_task.cc
          supervisor.cc task_codec.cc task_loop.cc
  LINKS thaw_parity thaw_stage thaw_wire absl::synchronization OpenMP::OpenMP_CXX)
target_compile_options(thaw_daemon PRIVATE -O1)
set_target_properties(thaw_daemon PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

add_executable(thaw-worker main.cc)
target_link_libraries(thaw-worker PRIVATE thaw_daemon thaw_all_stages)
if(TARGET thaw-cuda)
  add_dependencies(thaw-worker thaw-cuda)
endif()
