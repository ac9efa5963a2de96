thaw_library(thaw_stage SOURCES blob.cc stage.cc
  LINKS thaw_device thaw_file thaw_flags nlohmann_json::nlohmann_json)

# What the stages share.
add_subdirectory(alignment)
add_subdirectory(micrographs)
add_subdirectory(models)
add_subdirectory(particles)

# A stage adds its folder here, its library below and its registration to all_stages.cc.
add_subdirectory(likelihood)
add_subdirectory(compare)
add_subdirectory(domains)
add_subdirectory(free_energy)
add_subdirectory(landscape)
add_subdirectory(inspect)
add_subdirectory(likelihood/job)
add_subdirectory(many)
add_subdirectory(path)
add_subdirectory(manifold)
add_subdirectory(reconstruct)
add_subdirectory(sampling)
add_subdirectory(select)
add_subdirectory(subspace)
add_subdirectory(simulate)
add_subdirectory(merging)
add_subdirectory(subtraction)
add_subdirectory(subtraction/job)
add_subdirectory(extract)
add_subdirectory(classify)
add_subdirectory(refine)

thaw_library(thaw_all_stages SOURCES all_stages.cc LINKS
  thaw_compare
  thaw_domains
  thaw_free_energy
  thaw_landscape
  thaw_inspect
  thaw_likelihood_job
  thaw_many
  thaw_path
  thaw_manifold
  thaw_reconstruct
  thaw_merging_job
  thaw_sampling_stage
  thaw_select
  thaw_subspace
  thaw_simulate
  thaw_stage
  thaw_subtraction_job
  thaw_extract
  thaw_classify
  thaw_refine
)
