thaw_library(thaw_local_job SOURCES local_job.cc LINKS thaw_stage)
thaw_library(thaw_program SOURCES program.cc)
add_subdirectory(emulated_cuda)
add_subdirectory(tally)
thaw_library(thaw_synthetic_set SOURCES synthetic_set.cc LINKS thaw_io)
thaw_library(thaw_exhaustive_integral SOURCES exhaustive_integral.cc model_transform.cc
  LINKS thaw_compute)
thaw_library(thaw_blob_scene SOURCES blob_scene.cc LINKS thaw_compute)
thaw_library(thaw_vesicle_scene SOURCES vesicle_scene.cc LINKS thaw_io thaw_plane_tools)
