#include "server/api/server_info.h"

#include "proto/commands.pb.h"
#include "proto/flags.h"
#include "proto/version.h"

namespace thaw::server {

api::ServerInfo DescribeServer() {
  api::ServerInfo info;
  info.set_version(Version());
  info.set_source_hash(SourceHash());
  Commands commands;
  for (const google::protobuf::Message* options : CommandsIn(commands)) {
    (*info.mutable_commands())[CommandOf(*options).name()] = options->GetTypeName();
  }
  return info;
}

}  // namespace thaw::server
