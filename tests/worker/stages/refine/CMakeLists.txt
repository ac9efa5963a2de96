thaw_test(refine_test SOURCES extract_test.cc particles_test.cc
  LINKS thaw_blob_scene thaw_classify thaw_emulated_module thaw_extract thaw_local_job thaw_refine
        thaw_vesicle_scene)
