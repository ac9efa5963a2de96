add_subdirectory(physics)
add_subdirectory(io)
add_subdirectory(stages)
add_subdirectory(io/report)
