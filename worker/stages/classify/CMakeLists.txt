thaw_library(thaw_classify SOURCES class_plane.cc classify.cc expectation.cc results.cc update.cc
  LINKS thaw_alignment thaw_reconstruction thaw_report)
