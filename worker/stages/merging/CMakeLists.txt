thaw_library(thaw_merging SOURCES affine_step.cc alignment.cc alignment_images.cc merge.cc
  LINKS thaw_plane_tools Eigen3::Eigen)
# Lets the loops that clamp their values be vectorised.
target_compile_options(thaw_merging PRIVATE -fno-trapping-math)
thaw_library(thaw_merging_job SOURCES job.cc publish.cc LINKS thaw_merging thaw_micrographs)
