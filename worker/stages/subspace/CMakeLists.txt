thaw_library(thaw_subspace
  SOURCES algebra.cc calibration.cc embedding.cc mixture.cc pass.cc plan.cc posterior.cc results.cc shrinkage.cc
          subspace.cc update.cc
  LINKS thaw_reconstruct Eigen3::Eigen)
