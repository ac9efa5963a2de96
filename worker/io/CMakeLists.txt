thaw_library(thaw_file SOURCES file.cc)

find_library(LZ4_LIBRARY lz4 REQUIRED)
find_package(TIFF 4.5 REQUIRED)
find_package(ZLIB REQUIRED)
thaw_library(thaw_io
  SOURCES aberrations.cc cs.cc cs_to_star.cc file_kind.cc gzip.cc image_file.cc micrograph_table.cc
          mrc.cc name_order.cc npy.cc number_table.cc particle_files.cc particle_table.cc pickle.cc
          relion_fields.cc star.cc star_to_cs.cc text.cc tiff.cc
  LINKS thaw_file ${LZ4_LIBRARY} OpenMP::OpenMP_CXX TIFF::TIFF ZLIB::ZLIB)

# Clang rejects gemmi 0.5's CIF headers as C++20.
thaw_library(thaw_cif SOURCES cif.cc)
set_target_properties(thaw_cif PROPERTIES CXX_STANDARD 17)
thaw_library(thaw_model_io
  SOURCES atom_records.cc beads.cc dcd.cc mmcif.cc pdb.cc selection.cc topology.cc trajectory.cc xtc.cc
  LINKS thaw_cif thaw_io)
thaw_library(thaw_likelihood_matrix SOURCES likelihood_matrix.cc LINKS thaw_io)
thaw_library(thaw_landscape_index SOURCES landscape_index.cc
  LINKS thaw_io nlohmann_json::nlohmann_json)
