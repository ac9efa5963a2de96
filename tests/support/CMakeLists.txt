thaw_library(thaw_local_job SOURCES local_job.cc LINKS thaw_stage)
thaw_library(thaw_program SOURCES program.cc)
add_subdirectory(tally)
thaw_library(thaw_synthetic_set SOURCES synthetic_set.cc LINKS thaw_io)
