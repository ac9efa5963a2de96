thaw_library(thaw_select SOURCES select.cc LINKS thaw_particles thaw_report)
