#pragma once

// Gathers what a job's tasks wrote, and adds summary.json.

#include <map>
#include <set>
#include <string>

#include "proto/service.pb.h"

namespace thaw::server {

class JobResultBuilder {
 public:
  // A later task's file or section replaces an earlier one's.
  void Add(const api::Outcome& outcome);

  api::JobResult Build(const std::string& command, const api::InputList& inputs,
                       const api::JobStatus& status, double wall_seconds) const;

  int64_t peak_bytes() const { return peak_bytes_; }

 private:
  api::JobResult result_;
  std::map<std::string, api::Blob> files_;
  std::map<std::string, std::string> sections_;
  std::set<std::string> devices_;
  int64_t peak_bytes_ = 0;
};

// Takes in the result of the pipeline's last step, under that step's name.
void AddStepResult(const api::JobResult& step, api::JobResult& pipeline);

// Adds a finished pipeline's own report.html, which leads to the steps', and its summary.json.
void AddOverview(const api::JobStatus& status, double wall_seconds, api::JobResult& pipeline);

}  // namespace thaw::server
