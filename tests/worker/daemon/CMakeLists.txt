thaw_test(daemon_test SOURCES job_files_test.cc LINKS thaw_daemon thaw_server tally_options)
