target_sources(programs_test PRIVATE job_files_test.cc)
