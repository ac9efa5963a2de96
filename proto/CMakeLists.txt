find_package(Protobuf REQUIRED)
find_package(gRPC CONFIG REQUIRED)

# thaw_proto_library(NAME [GRPC] SOURCES file.proto... [LINKS target...])
# Imports and includes are written from the root: "proto/options.proto", "proto/options.pb.h".
function(thaw_proto_library name)
  cmake_parse_arguments(arg "GRPC" "" "SOURCES;LINKS" ${ARGN})
  set(root ${PROJECT_BINARY_DIR}/generated)
  file(MAKE_DIRECTORY ${root})
  foreach(source ${arg_SOURCES})
    cmake_path(ABSOLUTE_PATH source)
    file(RELATIVE_PATH stem ${PROJECT_SOURCE_DIR} ${source})
    cmake_path(REMOVE_EXTENSION stem)
    set(outputs ${root}/${stem}.pb.cc ${root}/${stem}.pb.h)
    set(plugin "")
    if(arg_GRPC)
      list(APPEND outputs ${root}/${stem}.grpc.pb.cc ${root}/${stem}.grpc.pb.h)
      set(plugin --grpc_out=${root} --plugin=protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin>)
    endif()
    add_custom_command(
      OUTPUT ${outputs}
      COMMAND protobuf::protoc -I ${PROJECT_SOURCE_DIR} --cpp_out=${root} ${plugin} ${source}
      DEPENDS ${source} ${PROJECT_SOURCE_DIR}/proto/options.proto)
    list(APPEND generated ${outputs})
  endforeach()
  thaw_library(${name} SOURCES ${generated} LINKS protobuf::libprotobuf ${arg_LINKS})
  target_include_directories(${name} SYSTEM PUBLIC ${root})
  # Generated code is never hot, and compiles much faster like this.
  target_compile_options(${name} PRIVATE -O1 -w)
endfunction()

# Every command's options, free of gRPC. A stage adds its file here and to commands.proto.
thaw_proto_library(thaw_options SOURCES
  options.proto
  commands.proto
)
thaw_library(thaw_flags SOURCES flags.cc LINKS thaw_options)
