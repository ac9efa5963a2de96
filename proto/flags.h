#pragma once

// Reads the annotations of options.proto, for the command line, the worker and the manual.

#include <memory>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "google/protobuf/message.h"
#include "proto/options.pb.h"

namespace thaw {

// One option within a message, at any depth. It points into that message.
struct Flag {
  google::protobuf::Message* owner;
  const google::protobuf::FieldDescriptor* field;
  // A field of message type that says `required: false` lifts the requirement from all within it.
  bool required = false;

  const FlagInfo& info() const { return field->options().GetExtension(flag); }
  std::string name() const;  // Without the dashes in front.
  // As help and errors call it: "--name", or a positional one's placeholder.
  std::string Spelling() const;

  // As a user would type them. Empty if the option is unset and has no default.
  std::vector<std::string> Values() const;
  // Stands for the value in the help, such as "FILE...". Empty for a bool.
  std::string Placeholder() const;
  // An enum's values, as typed.
  std::vector<std::string> Choices() const;
  // Such as "from 2 to 64". Empty if any number will do.
  std::string Range() const;
  // Whether its value names a file or a folder.
  bool IsPath() const;

  // Sets the option, or appends to a repeated one. kInvalidArgument names the flag.
  absl::Status Parse(const std::string& text) const;
  // Replaces all of its values, and checks their range.
  absl::Status Set(const std::vector<std::string>& texts) const;
};

// The shortest text that reads back as the same number.
std::string NumberText(double number);

inline const CommandInfo& CommandOf(const google::protobuf::Message& options) {
  return options.GetDescriptor()->options().GetExtension(command);
}

std::unique_ptr<google::protobuf::Message> CopyOf(const google::protobuf::Message& options);

// The options message of each field of a list such as commands.proto's.
std::vector<google::protobuf::Message*> CommandsIn(google::protobuf::Message& list);

// In the order declared, with nested messages flattened.
std::vector<Flag> FlagsOf(google::protobuf::Message& options);

// Checks required options and ranges, and writes out the defaults, so that equal jobs have equal
// bytes. kInvalidArgument names the flag.
absl::Status NormalizeOptions(google::protobuf::Message& options);

struct NamedFile {
  std::string name;
  std::vector<std::string> beside;
  std::string inside;
};

// The input files that these options name, each once.
std::vector<NamedFile> FilesNamedIn(const google::protobuf::Message& options);

}  // namespace thaw
