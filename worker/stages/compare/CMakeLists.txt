thaw_library(thaw_compare SOURCES agreement.cc compare.cc methods.cc LINKS thaw_landscape)
