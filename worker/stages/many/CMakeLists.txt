thaw_library(thaw_many
  SOURCES ensemble.cc field.cc groups.cc kriging.cc patchwork.cc points.cc rank.cc scoring.cc
          signature.cc surface.cc terrain.cc
  LINKS thaw_landscape thaw_likelihood_job thaw_sampling_stage)
