#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "worker/stages/stage.h"

namespace thaw::daemon {

// Every job's first task: checks the options, whichever client sent them, writes out their
// defaults, lists them for summary.json, and forks the command's own first task.
absl::StatusOr<TaskOutcome> StartJob(const std::string& command,
                                     google::protobuf::Message& options);

}  // namespace thaw::daemon
