thaw_test(particles_test SOURCES loader_test.cc LINKS thaw_local_job thaw_particles)
