# The package with its generated part, in build/python, for the tests and the type checker.
set(package ${PROJECT_BINARY_DIR}/python/thaw_client)
file(GLOB sources CONFIGURE_DEPENDS thaw_client/*.py thaw_client/py.typed)
file(GLOB protos CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/proto/*.proto)
add_custom_command(
  OUTPUT ${package}/commands.py ${package}/messages.pb
  COMMAND ${CMAKE_COMMAND} -E rm -rf ${package}
  COMMAND ${CMAKE_COMMAND} -E copy_directory ${CMAKE_CURRENT_SOURCE_DIR}/thaw_client ${package}
  COMMAND ${THAW_PYTHON} ${CMAKE_CURRENT_SOURCE_DIR}/generate.py ${package}
          $<TARGET_FILE:protobuf::protoc>
  DEPENDS generate.py ${sources} ${protos})
add_custom_target(python_client ALL DEPENDS ${package}/commands.py)
