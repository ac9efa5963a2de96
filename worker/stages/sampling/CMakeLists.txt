thaw_library(thaw_mixture SOURCES ${PROJECT_SOURCE_DIR}/worker/compute/cpu/mixture.cc LINKS hwy::hwy)

thaw_library(thaw_sampler
  SOURCES checks.cc diagnostics.cc landscape.cc metropolis.cc nuts.cc posterior.cc prior.cc
          profile_likelihood.cc sampler.cc spline.cc
  LINKS thaw_mixture Eigen3::Eigen OpenMP::OpenMP_CXX)
# Eigen's own threads would make the rounding depend on their number.
target_compile_definitions(thaw_sampler PUBLIC EIGEN_DONT_PARALLELIZE)

thaw_library(thaw_sampling_stage SOURCES matrix_input.cc checks_section.cc results.cc sampling_stage.cc section.cc
  LINKS thaw_digest thaw_likelihood_matrix thaw_report thaw_sampler thaw_stage)
