thaw_library(thaw_likelihood
  SOURCES band_limit.cc calibration.cc frontier.cc model_grids.cc particle_search.cc pose_search.cc
          prior_fit.cc scorer.cc search_space.cc
  LINKS thaw_imaging absl::flat_hash_map)
