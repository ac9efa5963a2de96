thaw_library(thaw_refine
  SOURCES expectation.cc refine.cc references.cc restoration.cc results.cc schedule.cc
  LINKS thaw_alignment thaw_likelihood thaw_models thaw_reconstruct)
