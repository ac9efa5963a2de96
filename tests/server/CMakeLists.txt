thaw_test(server_test SOURCES isolation_test.cc queue_test.cc sharing_test.cc storage_test.cc trial_test.cc
  LINKS thaw_server)
target_compile_options(server_test PRIVATE -O0)
