thaw_test(likelihood_test
  SOURCES agreement_test.cc calibration_test.cc fit_test.cc scorer_test.cc
          ../../imaging/fourier_test.cc ../../imaging/rotations_test.cc ../../physics/conventions_test.cc
  LINKS thaw_blob_scene thaw_emulated_module thaw_exhaustive_integral thaw_file thaw_likelihood)
