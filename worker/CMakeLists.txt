add_subdirectory(physics)
add_subdirectory(io)
