thaw_test(compare_test SOURCES compare_test.cc LINKS thaw_compare thaw_local_job)
