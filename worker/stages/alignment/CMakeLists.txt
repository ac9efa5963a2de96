# What extraction, classification and refinement share.
thaw_library(thaw_alignment SOURCES dataset.cc noise.cc sites.cc LINKS thaw_particles)
