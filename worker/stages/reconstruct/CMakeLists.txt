thaw_library(thaw_reconstruct SOURCES placement.cc reconstruct.cc slices.cc volumes.cc
  LINKS thaw_particles thaw_reconstruction thaw_report)
