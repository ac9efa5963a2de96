thaw_test(particles_test SOURCES loader_test.cc tools_test.cc
  LINKS thaw_inspect thaw_local_job thaw_select)
