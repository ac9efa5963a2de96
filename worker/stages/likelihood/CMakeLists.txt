thaw_library(thaw_likelihood
  SOURCES band_limit.cc calibration.cc model_grids.cc particle_search.cc
          prior_fit.cc scorer.cc search_plan.cc
  LINKS thaw_imaging)
