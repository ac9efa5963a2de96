thaw_library(thaw_particles SOURCES batch.cc cryodrgn.cc image_cache.cc intake.cc output_table.cc
                                    plain_image.cc provenance.cc
  LINKS thaw_compute thaw_io thaw_stage)
