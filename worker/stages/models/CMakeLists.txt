thaw_library(thaw_models
  SOURCES model_file.cc model_frame.cc model_order.cc model_scale.cc model_set.cc periodic.cc
          scatterers.cc
  LINKS thaw_compute thaw_model_density thaw_model_io thaw_reconstruction thaw_stage)
