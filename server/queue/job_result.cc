#include "server/queue/job_result.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "absl/time/time.h"
#include "nlohmann/json.hpp"
#include "proto/digest.h"
#include "proto/version.h"
#include "proto/wording.h"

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

Json Timings(const api::JobStatus& status, double wall_seconds) {
  const auto rounded = [](double seconds) { return std::round(seconds * 1000) / 1000; };
  Json timings = {{"wall_seconds", rounded(wall_seconds)}, {"stages", Json::array()}};
  for (const api::StageStatus& stage : status.stages()) {
    timings["stages"].push_back(
        {{"name", stage.name()},
         {"task_seconds", rounded(stage.seconds())},
         {"share_reused", stage.total() > 0 ? stage.reused() / stage.total() : 0}});
  }
  return timings;
}

Json SummaryHead(const std::string& command) {
  return {{"format", kSummaryFormat},
          {"command", command},
          {"version", Version()},
          {"source_hash", SourceHash()}};
}

void AddText(const char* name, const std::string& text, api::JobResult& result) {
  api::Blob& file = *result.add_files();
  file.set_name(name);
  file.set_content(text);
  file.set_size(text.size());
  file.set_sha256(Sha256Of(text));
}

void AddSummary(const Json& summary, api::JobResult& result) {
  AddText(kSummaryName, summary.dump(2, ' ', false, Json::error_handler_t::replace) + "\n", result);
}

std::string HtmlText(absl::string_view text) {
  return absl::StrReplaceAll(text, {{"&", "&amp;"}, {"<", "&lt;"}});
}

// Those of a pipeline's lines that are this step's.
std::string Paragraphs(const Lines& lines, const std::string& step, const char* kind) {
  std::string html;
  for (absl::string_view line : lines) {
    if (!absl::ConsumePrefix(&line, step + ": ")) continue;
    absl::StrAppend(&html, "<p class=", kind, ">", HtmlText(line), "</p>\n");
  }
  return html;
}

constexpr char kOverviewHead[] = R"html(<!DOCTYPE html>
<html lang=en><meta charset=utf-8><meta name=viewport content="width=device-width">
<meta http-equiv=Content-Security-Policy content="default-src 'none'; style-src 'unsafe-inline'">
<title>Pipeline</title><style>
body { max-width: 960px; margin: 32px auto; padding: 0 16px; color: #1c2733;
       font: 15px/1.5 system-ui, sans-serif; overflow-wrap: break-word; }
h2 { margin-bottom: 0; padding-top: 16px; border-top: 1px solid #dde4eb; }
small { color: #5b6876; font-size: 14px; font-weight: normal; }
a { color: #1b6ca8; }
.warning { padding: 10px 14px; background: #fff5e5; border-left: 4px solid #e69f00; }
</style><h1>Pipeline</h1>
)html";

}  // namespace

void JobResultBuilder::Add(const api::Outcome& outcome) {
  for (const api::Blob& file : outcome.results()) files_[file.name()] = file;
  for (const auto& [section, json] : outcome.summary()) sections_[section] = json;
  if (outcome.has_device()) devices_.insert(outcome.device());
  peak_bytes_ = std::max(peak_bytes_, outcome.peak_bytes());
  AddNew(outcome.warnings(), *result_.mutable_warnings());
  AddNew(outcome.findings(), *result_.mutable_findings());
}

api::JobResult JobResultBuilder::Build(const std::string& command, const api::InputList& inputs,
                                       const api::JobStatus& status, double wall_seconds) const {
  Json summary = SummaryHead(command);
  summary["device"] = devices_.empty() ? "CPU" : absl::StrJoin(devices_, ", ");
  summary["options"] = Json::object();
  for (const auto& [section, json] : sections_) summary[section] = Json::parse(json);
  summary["warnings"] = result_.warnings();
  summary["timings"] = Timings(status, wall_seconds);
  summary["timings"]["worker_peak_bytes"] = peak_bytes_;
  summary["inputs"] = Json::array();
  for (const api::InputFile& file : inputs.files()) {
    if (!file.absent()) summary["inputs"].push_back(Describe(file));
  }

  api::JobResult result = result_;
  for (const auto& [name, file] : files_) {
    if (name != kSummaryName) *result.add_files() = file;
  }
  AddSummary(summary, result);
  return result;
}

void AddStepResult(const api::JobResult& step, api::JobResult& pipeline) {
  const std::string& name = pipeline.steps().rbegin()->name();
  for (const api::Blob& file : step.files()) {
    (*pipeline.add_files() = file).set_name(absl::StrCat(name, "/", file.name()));
  }
  for (const auto& line : step.warnings()) pipeline.add_warnings(absl::StrCat(name, ": ", line));
  for (const auto& line : step.findings()) pipeline.add_findings(absl::StrCat(name, ": ", line));
}

void AddOverview(const api::JobStatus& status, double wall_seconds, api::JobResult& pipeline) {
  Json summary = SummaryHead(status.command());
  std::string html = kOverviewHead;
  for (const api::StepResult& step : pipeline.steps()) {
    summary["steps"].push_back({{"name", step.name()}, {"command", step.command()}});
    absl::StrAppend(&html, "<h2>", step.name(), " <small>thaw ", HtmlText(step.command()), ", ",
                    TimeText(step.ended() - step.began()), "</small></h2>\n",
                    Paragraphs(pipeline.warnings(), step.name(), "warning"),
                    Paragraphs(pipeline.findings(), step.name(), "finding"));
    const std::string report = step.name() + "/report.html";
    if (std::ranges::count(pipeline.files(), report, &api::Blob::name) == 0) continue;
    absl::StrAppend(&html, "<p><a href=\"", report, "\">Open its report</a></p>\n");
  }
  AddText("report.html", html, pipeline);
  summary["findings"] = pipeline.findings();
  summary["warnings"] = pipeline.warnings();
  summary["timings"] = Timings(status, wall_seconds);
  AddSummary(summary, pipeline);
}

}  // namespace thaw::server
