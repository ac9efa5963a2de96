thaw_library(thaw_path
  SOURCES belt.cc conformations.cc frames.cc hinge.cc morph.cc path.cc results.cc shape.cc
          ${PROJECT_SOURCE_DIR}/worker/io/structure_text.cc
  LINKS thaw_models thaw_report Eigen3::Eigen)
