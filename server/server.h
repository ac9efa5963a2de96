#pragma once

#include "google/protobuf/message.h"

namespace thaw::server {

// The whole of thaw-server. It describes the commands of a list such as commands.proto's to its
// clients. Returns the exit status.
int ServerMain(int argc, const char* const* argv, google::protobuf::Message& commands);

}  // namespace thaw::server
