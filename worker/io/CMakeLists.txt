thaw_library(thaw_file SOURCES file.cc)
