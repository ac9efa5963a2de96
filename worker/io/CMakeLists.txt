thaw_library(thaw_file SOURCES file.cc)

find_package(ZLIB REQUIRED)
thaw_library(thaw_io
  SOURCES aberrations.cc file_kind.cc gzip.cc mrc.cc npy.cc particle_table.cc star.cc text.cc
  LINKS thaw_file ZLIB::ZLIB)
# Apart from the rest, since gemmi's headers take long to compile.
thaw_library(thaw_model_io SOURCES atom_records.cc beads.cc mmcif.cc pdb.cc LINKS thaw_io)
thaw_library(thaw_likelihood_matrix SOURCES likelihood_matrix.cc number_table.cc LINKS thaw_io)
