#pragma once

#include "absl/status/statusor.h"
#include "proto/service.pb.h"
#include "worker/stages/stage.h"

namespace thaw::daemon {

// Every job's first task: puts in the results that a name stands for, checks the options, whichever
// client sent them, writes out their defaults, lists them for summary.json, and forks the command's
// own first task.
absl::StatusOr<TaskOutcome> StartJob(const api::TaskSpec& task, google::protobuf::Message& options);

}  // namespace thaw::daemon
