#pragma once

// Command lines and their help, from messages annotated as in options.proto.

#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/flags.h"

namespace thaw {

// Fills in and checks `program`, and the one of `commands` that was named, if there are any. The
// program's flags may stand before or after the command. Returns the command, or else the program;
// or null after printing the help or the version. kInvalidArgument says what was mistyped.
// If the program has a flag --options, the file that it names gives the flags that were not typed.
absl::StatusOr<google::protobuf::Message*> ParseCommandLine(
    int argc, const char* const* argv, google::protobuf::Message& program,
    std::span<google::protobuf::Message* const> commands = {});

// A command's own flags, and then those of the program that it takes.
std::vector<Flag> AllFlags(google::protobuf::Message& program, google::protobuf::Message& command);

// All that can be typed for them with dashes in front.
std::vector<std::string> SpellingsOf(std::span<const Flag> flags);

}  // namespace thaw
