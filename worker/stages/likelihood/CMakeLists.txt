thaw_library(thaw_likelihood
  SOURCES background.cc band_limit.cc calibration.cc examination.cc junk.cc likeness.cc misfit.cc
          model_grids.cc noise_fit.cc particle_search.cc pose_fit.cc prior_fit.cc scorer.cc search_plan.cc
  LINKS thaw_reconstruction)
