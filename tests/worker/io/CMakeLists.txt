thaw_test(io_test SOURCES arrays_test.cc cs_test.cc images_test.cc particle_table_test.cc pickle_test.cc structure_test.cc
  LINKS thaw_likelihood_matrix thaw_model_io)
