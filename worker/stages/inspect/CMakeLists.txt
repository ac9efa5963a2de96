thaw_library(thaw_inspect SOURCES inspect.cc tables.cc LINKS thaw_likelihood_matrix thaw_model_io thaw_stage)
