thaw_test(landscape_test SOURCES landscape_test.cc LINKS thaw_landscape thaw_local_job)
