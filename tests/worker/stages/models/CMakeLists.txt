thaw_test(models_test
  SOURCES model_set_test.cc trajectory_test.cc
          ${PROJECT_SOURCE_DIR}/tests/worker/imaging/model_density_test.cc
  LINKS thaw_local_job thaw_models)
