#include "client/cli/listings.h"

#include <algorithm>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "proto/wording.h"

namespace thaw::cli {
namespace {

using Cells = std::vector<std::string>;

size_t WidthOf(const std::string& text) {
  return std::ranges::count_if(text, [](char byte) { return (byte & 0xc0) != 0x80; });
}

std::string Columns(std::vector<Cells> rows) {
  std::vector<size_t> widths;
  for (Cells& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i) {
      row[i] = Printable(row[i]);
      widths[i] = std::max(widths[i], WidthOf(row[i]));
    }
  }
  std::string text;
  for (const Cells& row : rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) {
      line += row[i] + std::string(widths[i] - WidthOf(row[i]) + 2, ' ');
    }
    absl::StrAppend(&text, absl::StripTrailingAsciiWhitespace(line), "\n");
  }
  return text;
}

std::string DateText(double date, const char* format = "%Y-%m-%d %H:%M") {
  return absl::FormatTime(format, absl::UnixEpoch() + absl::Seconds(date), absl::LocalTimeZone());
}

std::string StateOf(const api::JobStatus& job) {
  const bool is_queued = job.state() == api::JobStatus::RUNNING &&
                         std::ranges::none_of(job.stages(), &api::StageStatus::tasks_running);
  if (is_queued) return "queued";
  return absl::StrReplaceAll(absl::AsciiStrToLower(api::JobStatus::State_Name(job.state())),
                             {{"_", " "}});
}

std::string ShareOf(const api::StageStatus& stage) {
  if (!stage.unit().empty()) {
    return absl::StrFormat("%.0f/%.0f %s", stage.done(), stage.total(), stage.unit());
  }
  return absl::StrFormat("%.0f%%", stage.total() > 0 ? 100 * stage.done() / stage.total() : 0);
}

std::string ProgressOf(const api::JobStatus& job) {
  constexpr int kLongestError = 60;
  if (job.state() == api::JobStatus::FAILED) {
    const std::string& error = job.error().message();
    size_t end = std::min<size_t>(error.find('\n'), kLongestError);
    while (end > 0 && end < error.size() && (error[end] & 0xc0) == 0x80) --end;
    return end < error.size() ? error.substr(0, end) + "..." : error;
  }
  if (job.has_ended()) return "after " + TimeText(job.ended() - job.submitted());
  if (!job.awaited().empty()) return "for job " + absl::StrJoin(job.awaited(), ", ");
  if (job.state() == api::JobStatus::NEEDS_FILES) return absl::StrCat("run: thaw watch ", job.id());
  if (job.lacks_worker()) return "no worker is connected";
  auto stage = std::ranges::find_if(job.stages(), &api::StageStatus::tasks_running);
  if (stage == job.stages().end()) {
    stage = std::ranges::find_if(job.stages(), &api::StageStatus::tasks_left);
  }
  return stage == job.stages().end() ? "" : stage->name() + ": " + ShareOf(*stage);
}

}  // namespace

std::string Listing(const api::JobList& list) {
  std::vector<Cells> rows = {
      {"JOB", "USER", "COMMAND", "LABEL", "PRIORITY", "SUBMITTED", "STATE", "PROGRESS"}};
  for (const api::JobStatus& job : list.jobs()) {
    rows.push_back({absl::StrCat(job.id()), job.owner(),
                    job.command() + (job.dry_run() ? " (dry run)" : ""), job.label(),
                    absl::StrCat(job.priority()), DateText(job.submitted()), StateOf(job),
                    ProgressOf(job)});
  }
  return Columns(std::move(rows));
}

std::string Listing(const api::JobStatus& job) {
  api::JobList one;
  *one.add_jobs() = job;
  std::vector<Cells> rows;
  for (const api::StageStatus& stage : job.stages()) {
    rows.push_back({"  Stage", stage.name(), ShareOf(stage), TimeText(stage.seconds())});
  }
  for (const api::Blob& file : job.result().files()) {
    rows.push_back({"  Result", file.name(), BytesText(file.size())});
  }
  std::string text = Listing(one) + Columns(std::move(rows));
  const auto add = [&](const auto& lines) {
    for (const auto& line : lines) absl::StrAppend(&text, "  ", Printable(std::string(line)), "\n");
  };
  add(job.result().warnings());
  add(job.result().findings());
  add(absl::StrSplit(job.error().message(), '\n', absl::SkipEmpty()));
  return text;
}

std::string Listing(const api::Log& log) {
  std::string text;
  for (const api::Event& event : log.events()) {
    absl::StrAppend(&text, DateText(event.date(), "%Y-%m-%d %H:%M:%E3S  "), Printable(event.text()),
                    "\n");
  }
  return text;
}

std::string Listing(const api::WorkerList& list) {
  std::vector<Cells> rows = {{"WORKER", "DEVICE", "THREADS", "JOINED", "TASKS", "STATE"}};
  for (const api::WorkerStatus& worker : list.workers()) {
    std::string state = worker.busy() ? "busy" : "idle";
    if (worker.has_job()) state = absl::StrCat("job ", worker.job(), ": ", worker.stage());
    if (worker.drained()) state += ", drained";
    if (worker.intake_only()) state += ", checks inputs only";
    rows.push_back({worker.name(), worker.device(), absl::StrCat(worker.threads()),
                    DateText(worker.joined()), absl::StrCat(worker.tasks_done()), state});
  }
  return Columns(std::move(rows));
}

std::string Listing(const api::AccountList& list) {
  std::vector<Cells> rows = {
      {"NAME", "ROLE", "SHARE", "WORKERS", "JOBS", "STORED", "TOKENS", "GRANTED"}};
  const auto token_text = [](std::string* text, const api::Account::Token& token) {
    absl::StrAppend(text, token.id(), DateText(token.issued(), " (%Y-%m-%d)"));
  };
  for (const api::Account& account : list.accounts()) {
    const int64_t quota = account.storage_bytes();
    Cells row = {
        account.name(),
        absl::AsciiStrToLower(api::Account::Role_Name(account.role())),
        absl::StrCat(account.share()),
        account.max_workers() > 0 ? absl::StrCat(account.max_workers()) : "any",
        absl::StrCat(account.max_jobs()),
        BytesText(account.stored_bytes()) + (quota > 0 ? " of " + BytesText(quota) : ""),
        account.tokens().empty() ? "none" : absl::StrJoin(account.tokens(), ", ", token_text),
        absl::StrJoin(account.roots(), ", ")};
    if (account.role() == api::Account::WORKER) std::fill(&row[2], &row[6], "");
    rows.push_back(std::move(row));
  }
  return Columns(std::move(rows));
}

std::string Listing(const api::Account& account) {
  api::AccountList one;
  *one.add_accounts() = account;
  return Listing(one);
}

}  // namespace thaw::cli
