thaw_test(simulate_test SOURCES simulate_test.cc LINKS thaw_local_job thaw_simulate)
