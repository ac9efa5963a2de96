# The likelihood stage as a job: inputs, tasks and outputs. The mathematics is one folder up.
thaw_library(thaw_likelihood_job
  SOURCES batch.cc intake.cc job.cc model_frame.cc model_order.cc model_scale.cc model_set.cc
          payloads.cc poses_table.cc report_section.cc scatterers.cc settings.cc summary.cc
  LINKS thaw_digest thaw_likelihood thaw_model_density thaw_model_io thaw_report thaw_stage)
