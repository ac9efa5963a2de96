#pragma once

#include "google/protobuf/message.h"

namespace thaw::cli {

// The whole of thaw, offering the commands of a list such as commands.proto's. Returns the exit
// status.
int ClientMain(int argc, const char* const* argv, google::protobuf::Message& commands);

}  // namespace thaw::cli
