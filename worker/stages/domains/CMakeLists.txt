thaw_library(thaw_domain_transfer SOURCES clean.cc clouds.cc deformation.cc fitting.cc placement.cc
                                          published.cc
  LINKS thaw_imaging thaw_point_sets Eigen3::Eigen)

thaw_library(thaw_domains
  SOURCES domains.cc map_list.cc marking.cc measure.cc residues.cc results.cc routes.cc sections.cc
          states.cc tree.cc turned_average.cc
  LINKS thaw_domain_transfer thaw_imaging thaw_landscape_index thaw_model_io thaw_report thaw_stage)
# Nothing here is hot, and it compiles much faster like this.
set_source_files_properties(results.cc sections.cc PROPERTIES COMPILE_OPTIONS -O1)
