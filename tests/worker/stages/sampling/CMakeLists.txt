thaw_test(sampling_test
  SOURCES matrix_test.cc sampler_test.cc stage_test.cc summaries_test.cc
  LINKS thaw_local_job thaw_sampling_stage)
