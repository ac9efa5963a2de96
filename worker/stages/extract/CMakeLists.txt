thaw_library(thaw_extract SOURCES coordinates.cc cutting.cc extract.cc picker.cc results.cc
  LINKS thaw_alignment thaw_subtraction_job)
