thaw_library(thaw_subspace
  SOURCES algebra.cc calibration.cc embedding.cc junk.cc mask.cc mixture.cc pass.cc plan.cc posterior.cc
          relaxation.cc results.cc screen.cc search.cc shrinkage.cc subspace.cc update.cc
  LINKS thaw_reconstruct Eigen3::Eigen)
