thaw_library(thaw_subtraction_job
  SOURCES job.cc model_file.cc pictures.cc report_section.cc vesicle_table.cc
  LINKS thaw_likelihood_matrix thaw_micrographs thaw_subtraction)
