thaw_library(thaw_micrographs SOURCES intake.cc names.cc output_table.cc thumbnail.cc
  LINKS thaw_io thaw_plane_tools thaw_report thaw_stage)
