thaw_test(subspace_test
  SOURCES blob_particles.cc reconstruct_test.cc slices_test.cc subspace_test.cc
  LINKS thaw_blob_scene thaw_emulated_module thaw_local_job thaw_subspace)
