#pragma once

// Gathers what a job's tasks wrote, and adds summary.json.

#include <map>
#include <set>
#include <string>
#include <utility>

#include "absl/time/time.h"
#include "proto/service.pb.h"

namespace thaw::server {

class JobResultBuilder {
 public:
  JobResultBuilder(std::string command, const std::string& fingerprint)
      : command_(std::move(command)) {
    result_.set_fingerprint(fingerprint);
  }

  // A later task's file or section replaces an earlier one's.
  void Add(const api::Outcome& outcome);

  api::JobResult Build(const api::InputList& inputs, const api::JobStatus& status,
                       absl::Duration took) const;

 private:
  std::string command_;
  api::JobResult result_;
  std::map<std::string, api::Blob> files_;
  std::map<std::string, std::string> sections_;
  std::set<std::string> devices_;
};

}  // namespace thaw::server
