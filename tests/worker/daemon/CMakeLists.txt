thaw_test(daemon_test SOURCES job_files_test.cc LINKS thaw_daemon tally_options)
