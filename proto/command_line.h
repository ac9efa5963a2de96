#pragma once

// Command lines and their help, from messages annotated as in options.proto.

#include <span>

#include "absl/status/statusor.h"
#include "google/protobuf/message.h"

namespace thaw {

// Fills in and checks `program`, and the one of `commands` that was named, if there are any. The
// program's flags may stand before or after the command. Returns the command, or else the program;
// or null after printing the help or the version. kInvalidArgument says what was mistyped.
absl::StatusOr<google::protobuf::Message*> ParseCommandLine(
    int argc, const char* const* argv, google::protobuf::Message& program,
    std::span<google::protobuf::Message* const> commands = {});

}  // namespace thaw
