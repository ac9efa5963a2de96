# The likelihood stage as a job: inputs, tasks and outputs. The mathematics is one folder up.
thaw_library(thaw_likelihood_job
  SOURCES fit_section.cc focus.cc hand_over.cc intake.cc job.cc poses_table.cc
          report_section.cc settings.cc summary.cc
  LINKS thaw_digest thaw_likelihood thaw_models thaw_particles thaw_report)
