thaw_library(thaw_reconstruct SOURCES reconstruct.cc slices.cc volumes.cc
  LINKS thaw_particles thaw_reconstruction thaw_report)
