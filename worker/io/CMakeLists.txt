thaw_library(thaw_file SOURCES file.cc)

find_package(ZLIB REQUIRED)
thaw_library(thaw_io
  SOURCES aberrations.cc file_kind.cc gzip.cc mrc.cc npy.cc particle_table.cc star.cc text.cc
  LINKS thaw_file ZLIB::ZLIB)
set_source_files_properties(mrc.cc PROPERTIES COMPILE_OPTIONS -fopenmp-simd)

# Clang rejects gemmi 0.5's CIF headers as C++20.
thaw_library(thaw_cif SOURCES cif.cc)
set_target_properties(thaw_cif PROPERTIES CXX_STANDARD 17)
thaw_library(thaw_model_io SOURCES atom_records.cc beads.cc mmcif.cc pdb.cc LINKS thaw_cif thaw_io)
thaw_library(thaw_likelihood_matrix SOURCES likelihood_matrix.cc number_table.cc LINKS thaw_io)
