find_package(Protobuf REQUIRED GLOBAL)
find_package(gRPC CONFIG REQUIRED GLOBAL)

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
  # Each file's time would go into protobuf's headers, so they are one unit. Two local names recur.
  set_target_properties(${name} PROPERTIES
    EXPORT_COMPILE_COMMANDS OFF
    UNITY_BUILD ON
    UNITY_BUILD_BATCH_SIZE 0
    UNITY_BUILD_UNIQUE_ID THAW_FILE
    UNITY_BUILD_CODE_BEFORE_INCLUDE [[
#include "google/protobuf/generated_message_reflection.h"
#include "proto/status_macros.h"
#define schemas THAW_CONCAT(schemas, THAW_FILE)
#define file_default_instances THAW_CONCAT(file_default_instances, THAW_FILE)]])
  # Generated code is never hot, and compiles much faster like this.
  target_compile_options(${name} PRIVATE -O1 -w)
endfunction()

# Every command's options, free of gRPC. A stage adds its file here and to commands.proto.
thaw_proto_library(thaw_options SOURCES
  options.proto
  commands.proto
  control.proto
  programs.proto
  compare.proto
  domains.proto
  free_energy.proto
  landscape.proto
  inspect.proto
  likelihood.proto
  many.proto
  manifold.proto
  micrographs.proto
  models.proto
  particles.proto
  path.proto
  reconstruct.proto
  refine.proto
  sampling.proto
  select.proto
  subspace.proto
  simulate.proto
)
thaw_library(thaw_flags SOURCES flags.cc LINKS thaw_options)

find_package(CLI11 CONFIG REQUIRED)
find_package(OpenSSL REQUIRED)
find_package(tomlplusplus CONFIG REQUIRED)

set(version_source ${PROJECT_BINARY_DIR}/generated/proto/version.cc)
add_custom_target(thaw_source_hash
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -DVERSION=${PROJECT_VERSION}
          -DOUTPUT=${version_source} -P ${CMAKE_CURRENT_SOURCE_DIR}/version.cmake
  BYPRODUCTS ${version_source}
  COMMENT "Hashing the worker's sources")
thaw_library(thaw_version SOURCES ${version_source})

thaw_proto_library(thaw_api GRPC SOURCES health.proto service.proto LINKS gRPC::grpc++)
thaw_library(thaw_digest SOURCES digest.cc LINKS OpenSSL::Crypto)

# What the three programs share. No stage needs it.
thaw_library(thaw_wire
  SOURCES command_line.cc connection.cc disk.cc json.cc log.cc option_file.cc process.cc profile.cc
          references.cc wording.cc
  LINKS thaw_api thaw_digest thaw_flags thaw_version absl::synchronization absl::time CLI11::CLI11
        nlohmann_json::nlohmann_json spdlog::spdlog tomlplusplus::tomlplusplus)
# The service's time goes into its libraries and the kernel, and this compiles much faster.
target_compile_options(thaw_wire PRIVATE -O1)
