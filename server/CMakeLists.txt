find_package(PkgConfig REQUIRED)
find_package(SQLiteCpp CONFIG REQUIRED)
pkg_check_modules(httplib REQUIRED IMPORTED_TARGET cpp-httplib)

foreach(kind html css js)
  file(READ web/page.${kind} ${kind})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS web/page.${kind})
endforeach()
configure_file(web/assets.cc.in assets.cc @ONLY)

thaw_library(thaw_server
  SOURCES
    access/accounts.cc access/certificate.cc access/granted_files.cc
    api/endpoint.cc
    cluster/slurm.cc
    facility.cc
    own_worker.cc
    queue/job_inputs.cc queue/job_record.cc queue/job_result.cc queue/job_steps.cc queue/job_trial.cc
    queue/queue.cc queue/queue_jobs.cc queue/queue_tasks.cc queue/queue_views.cc queue/roster.cc
    queue/scheduler.cc
    server.cc
    store/blob_store.cc store/database.cc store/ledger.cc
    web/metrics.cc web/web_server.cc ${CMAKE_CURRENT_BINARY_DIR}/assets.cc
  LINKS thaw_wire absl::cleanup gRPC::grpc++_reflection OpenSSL::SSL PkgConfig::httplib SQLiteCpp sqlite3)
target_compile_options(thaw_server PRIVATE -O1)
set_target_properties(thaw_server PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

add_executable(thaw-server main.cc)
target_link_libraries(thaw-server PRIVATE thaw_server)
