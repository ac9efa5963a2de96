target_sources(programs_test PRIVATE
  isolation_test.cc queue_test.cc sharing_test.cc storage_test.cc trial_test.cc)
