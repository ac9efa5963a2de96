#include "server/queue/job_result.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_join.h"
#include "nlohmann/json.hpp"
#include "proto/digest.h"
#include "proto/version.h"

namespace thaw::server {
namespace {

using Json = nlohmann::ordered_json;
using Lines = google::protobuf::RepeatedPtrField<std::string>;

constexpr char kSummaryName[] = "summary.json";
constexpr int kSummaryFormat = 1;

void AddNew(const Lines& lines, Lines& all) {
  for (const std::string& line : lines) {
    if (std::find(all.begin(), all.end(), line) == all.end()) *all.Add() = line;
  }
}

Json Describe(const api::InputFile& file) {
  Json entry;
  entry["name"] = file.reference().empty() ? file.name() : file.reference();
  if (!file.reference().empty()) entry["named_in"] = file.name();
  entry["bytes"] = file.size();
  if (file.has_sha256()) entry["sha256"] = file.sha256();
  if (file.has_in_place()) {
    entry["path"] = file.in_place().path();
    entry["modified"] =
        absl::FormatTime(absl::FromUnixNanos(file.in_place().modified_ns()), absl::UTCTimeZone());
  }
  return entry;
}

Json Timings(const api::JobStatus& status, absl::Duration took) {
  const auto rounded = [](double seconds) { return std::round(seconds * 1000) / 1000; };
  Json timings = {{"wall_seconds", rounded(absl::ToDoubleSeconds(took))},
                  {"stages", Json::array()}};
  for (const api::StageStatus& stage : status.stages()) {
    timings["stages"].push_back(
        {{"name", stage.name()},
         {"task_seconds", rounded(stage.seconds())},
         {"share_reused", stage.total() > 0 ? stage.reused() / stage.total() : 0}});
  }
  return timings;
}

}  // namespace

void JobResultBuilder::Add(const api::Outcome& outcome) {
  for (const api::Blob& file : outcome.results()) files_[file.name()] = file;
  for (const auto& [section, json] : outcome.summary()) sections_[section] = json;
  if (outcome.has_device()) devices_.insert(outcome.device());
  AddNew(outcome.warnings(), *result_.mutable_warnings());
  AddNew(outcome.findings(), *result_.mutable_findings());
}

api::JobResult JobResultBuilder::Build(const api::InputList& inputs, const api::JobStatus& status,
                                       absl::Duration took) const {
  Json summary = {{"format", kSummaryFormat},
                  {"command", command_},
                  {"version", Version()},
                  {"source_hash", SourceHash()},
                  {"device", devices_.empty() ? "CPU" : absl::StrJoin(devices_, ", ")},
                  {"options", Json::object()}};
  for (const auto& [section, json] : sections_) summary[section] = Json::parse(json);
  summary["warnings"] = result_.warnings();
  summary["timings"] = Timings(status, took);
  summary["inputs"] = Json::array();
  for (const api::InputFile& file : inputs.files()) {
    if (!file.absent()) summary["inputs"].push_back(Describe(file));
  }

  api::JobResult result = result_;
  for (const auto& [name, file] : files_) {
    if (name != kSummaryName) *result.add_files() = file;
  }
  api::Blob& file = *result.add_files();
  file.set_name(kSummaryName);
  file.set_content(summary.dump(2, ' ', false, Json::error_handler_t::replace) + "\n");
  file.set_size(file.content().size());
  file.set_sha256(Sha256Of(file.content()));
  return result;
}

}  // namespace thaw::server
