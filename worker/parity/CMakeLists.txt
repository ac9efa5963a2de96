# A family adds its file and its library here, and its function to check.cc.
thaw_library(thaw_parity
  SOURCES
    check.cc
    class_search.cc
    pose_search.cc
    planes.cc
    primitives.cc
    self_test.cc
    slices.cc
  LINKS
    thaw_compute
    thaw_likelihood
    thaw_device
    thaw_planes
    thaw_primitives
)
