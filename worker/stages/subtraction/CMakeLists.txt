# The mathematics of vesicles. The tasks, files and report are in job/.
thaw_library(thaw_subtraction
  SOURCES align.cc canvas.cc drawing.cc matrix.cc mean_fit.cc micrograph_fit.cc model.cc outliers.cc
          search.cc shape.cc shells.cc trace.cc training.cc vesicle.cc
  LINKS thaw_plane_tools thaw_symmetric Eigen3::Eigen)
# Lets the loops that clamp their values be vectorised.
target_compile_options(thaw_subtraction PRIVATE -fno-trapping-math)
