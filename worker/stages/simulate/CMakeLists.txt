thaw_library(thaw_simulate SOURCES camera.cc results.cc simulate.cc specimen.cc truth.cc
  LINKS thaw_imaging thaw_io thaw_models thaw_report thaw_stage)
