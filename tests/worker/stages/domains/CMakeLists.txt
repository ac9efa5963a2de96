thaw_test(domains_test SOURCES paths_test.cc stage_test.cc transport_test.cc
  LINKS thaw_domains thaw_local_job)
