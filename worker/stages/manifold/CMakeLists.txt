thaw_library(thaw_manifold
  SOURCES advice.cc aligner.cc belief.cc diffusion.cc directions.cc fit.cc graph.cc judge.cc
          manifold.cc model.cc motion.cc nlsa.cc nodes.cc occupancy.cc pass.cc portray.cc
          propagation.cc results.cc sections.cc setting.cc survey.cc update.cc
  LINKS thaw_animation thaw_landscape thaw_manifolds thaw_subspace)
