#pragma once

// Runs a job's whole tree of tasks on the calling thread, without a server, to test a stage alone.

#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/stages/stage.h"

namespace thaw {

struct LocalJobResult {
  std::map<std::string, std::string> files;    // What --out would hold, less summary.json.
  std::map<std::string, std::string> summary;  // JSON by section.
  std::vector<std::string> warnings;
  std::vector<std::string> findings;
  std::vector<std::string> kinds_run;  // In order.
};

struct LocalJobSettings {
  // File contents by name. Other names are paths; a referenced file is sought beside its table.
  std::map<std::string, std::string> files;
  // False acts as if every task ran on another worker.
  bool keep_prepared = true;
  const Device* device = &CpuDevice();
};

absl::StatusOr<LocalJobResult> RunLocalJob(const Registry& registry, const std::string& kind,
                                           const google::protobuf::Message& options,
                                           const LocalJobSettings& settings = {});

}  // namespace thaw
