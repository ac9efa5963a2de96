#include "worker/daemon/start_task.h"

#include <algorithm>

#include "nlohmann/json.hpp"
#include "proto/flags.h"

namespace thaw::daemon {
namespace {

using Json = nlohmann::ordered_json;

Json ValueOf(const Flag& flag) {
  const bool is_text =
      flag.field->cpp_type() == google::protobuf::FieldDescriptor::CPPTYPE_STRING ||
      flag.field->enum_type() != nullptr;
  Json values = Json::array();
  for (const std::string& text : flag.Values()) {
    values.push_back(is_text ? Json(text) : Json::parse(text));
  }
  if (flag.field->is_repeated()) return values;
  return values.empty() ? Json() : values.front();
}

absl::Status Expand(const api::TaskSpec& task, google::protobuf::Message& options) {
  std::map<std::string, const api::Expansion*> expansions;
  for (const api::Expansion& expansion : task.expansions())
    expansions[expansion.name()] = &expansion;
  for (const Flag& flag : FlagsOf(options)) {
    if (!flag.info().file()) continue;
    std::vector<std::string> files;
    for (const std::string& name : flag.Values()) {
      if (const auto found = expansions.find(name); found != expansions.end()) {
        std::ranges::copy(found->second->files(), std::back_inserter(files));
      } else {
        files.push_back(name);
      }
    }
    if (files != flag.Values()) THAW_RETURN_IF_ERROR(flag.Set(files));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<TaskOutcome> StartJob(const api::TaskSpec& task,
                                     google::protobuf::Message& options) {
  const std::string& command = task.kind();
  if (CommandOf(options).name() != command) {
    return absl::InvalidArgumentError("'" + command + "' is not a command");
  }
  THAW_RETURN_IF_ERROR(Expand(task, options));
  THAW_RETURN_IF_ERROR(NormalizeOptions(options));
  Json listed = Json::object();
  for (const Flag& flag : FlagsOf(options)) {
    std::string name = flag.name();
    std::ranges::replace(name, '-', '_');
    listed[name] = ValueOf(flag);
  }
  TaskOutcome outcome;
  outcome.summary["options"] = listed.dump(-1, ' ', false, Json::error_handler_t::replace);
  outcome.continuation.emplace(command, options);
  return outcome;
}

}  // namespace thaw::daemon
