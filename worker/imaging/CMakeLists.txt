thaw_library(thaw_imaging
  SOURCES body.cc frequency_lattice.cc harmonic_bank.cc matched_filter.cc projector.cc
          symmetry.cc
  LINKS thaw_compute Eigen3::Eigen)
thaw_library(thaw_model_density SOURCES model_density.cc LINKS thaw_planes)
thaw_library(thaw_reconstruction SOURCES local_resolution.cc map_filters.cc membrane.cc reconstruction.cc LINKS thaw_imaging)
thaw_library(thaw_plane_tools SOURCES plane_tools.cc working_image.cc LINKS thaw_planes)
# Lets the loops that clamp their values be vectorised.
target_compile_options(thaw_plane_tools PRIVATE -fno-trapping-math)
