thaw_library(thaw_file SOURCES file.cc)

find_package(ZLIB REQUIRED)
thaw_library(thaw_io
  SOURCES aberrations.cc file_kind.cc gzip.cc mrc.cc npy.cc particle_table.cc star.cc text.cc
  LINKS thaw_file ZLIB::ZLIB)
