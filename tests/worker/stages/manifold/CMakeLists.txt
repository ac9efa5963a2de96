thaw_library(thaw_made_up_movies SOURCES made_up_movies.cc LINKS thaw_manifold)
thaw_test(manifold_test
  SOURCES ../subspace/blob_particles.cc direction_test.cc job_test.cc propagation_test.cc
  LINKS thaw_blob_scene thaw_local_job thaw_made_up_movies)
