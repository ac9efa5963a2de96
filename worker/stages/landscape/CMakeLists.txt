thaw_library(thaw_landscape
  SOURCES clustering.cc density.cc embedding.cc grid.cc landscape.cc neighbours.cc nodes.cc
          paths.cc results.cc sections.cc survey.cc
  LINKS thaw_landscape_index thaw_point_sets thaw_reconstruct thaw_report thaw_symmetric)
