#pragma once

// Shell completion. A shell's script only asks thaw, so it never goes out of date.

#include <span>
#include <string>
#include <vector>

#include "proto/programs.pb.h"

namespace thaw::cli {

// The scripts call thaw with this, and then the words up to the cursor.
constexpr std::string_view kCompleteRequest = "--complete";

const char* CompletionScript(CompletionCommand::Shell shell);

// What the last of `words` may become. If nothing, the shell offers files.
std::vector<std::string> Completions(std::span<const char* const> words,
                                     google::protobuf::Message& program,
                                     std::span<google::protobuf::Message* const> commands);

}  // namespace thaw::cli
