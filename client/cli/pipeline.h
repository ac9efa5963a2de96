#pragma once

// A pipeline file, as the steps of one job. docs/pipelines.md describes it.

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/programs.pb.h"

namespace thaw::cli {

struct Step {
  std::string name;  // Empty for the only step of a job that is no pipeline.
  std::shared_ptr<const google::protobuf::Message> options;
};

// Each step's options are of the type of one of `commands`, and have been checked.
// kInvalidArgument names the line or the step.
absl::StatusOr<std::vector<Step>> ReadPipeline(
    const PipelineCommand& pipeline, std::span<google::protobuf::Message* const> commands);

}  // namespace thaw::cli
