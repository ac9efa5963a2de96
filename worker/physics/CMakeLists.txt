add_library(thaw_physics INTERFACE)
target_include_directories(thaw_physics INTERFACE ${PROJECT_SOURCE_DIR})
