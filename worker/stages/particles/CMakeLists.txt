thaw_library(thaw_particles SOURCES batch.cc intake.cc output_table.cc
  LINKS thaw_compute thaw_io thaw_stage)
