thaw_test(likelihood_job_test SOURCES job_test.cc
  LINKS thaw_likelihood_job thaw_local_job thaw_synthetic_set)
