thaw_library(thaw_local_job SOURCES local_job.cc LINKS thaw_stage)
