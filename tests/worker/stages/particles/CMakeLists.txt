find_package(ZLIB REQUIRED)
thaw_test(particles_test SOURCES cache_test.cc loader_test.cc tools_test.cc
  LINKS thaw_inspect thaw_local_job thaw_select ZLIB::ZLIB)
