thaw_test(paths_test
  SOURCES many_test.cc path_test.cc ../../physics/bioem_test.cc
  LINKS thaw_local_job thaw_many thaw_path thaw_synthetic_set)
