// The part of JobRecord that takes a job from step to step. One that is no pipeline has a single
// step, without a name.

#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "proto/digest.h"
#include "proto/status_macros.h"
#include "server/clock.h"
#include "server/queue/job_record.h"
#include "server/queue/job_result.h"

namespace thaw::server {
namespace {

constexpr int kMaxSteps = 200;
constexpr int kMaxStepNameBytes = 60;

// It names a folder of results, beside the client's previous/.
bool IsStepName(const std::string& name) {
  return !name.empty() && name.size() <= kMaxStepNameBytes &&
         absl::AsciiStrToLower(name) != "previous" && std::ranges::all_of(name, [](char letter) {
           return absl::ascii_isalnum(letter) || letter == '-' || letter == '_';
         });
}

api::Step StepOf(const api::JobRequest& request, int index) {
  if (!request.steps().empty()) return request.steps(index);
  api::Step only;
  only.set_command(request.command());
  *only.mutable_options() = request.options();
  for (const api::InputFile& file : request.inputs()) {
    if (file.reference().empty()) only.add_files(file.name());
  }
  return only;
}

void AddToFingerprint(const api::Step& step, Sha256& fingerprint) {
  fingerprint.AddField(step.name()).AddField(step.command());
  fingerprint.AddField(step.options().type_url()).AddField(step.options().value());
}

}  // namespace

absl::Status CheckSteps(const api::JobRequest& request) {
  const auto refuse = [](const auto&... cause) {
    return absl::InvalidArgumentError(absl::StrCat(cause...));
  };
  if (request.steps_size() > kMaxSteps) return refuse("a job has at most ", kMaxSteps, " steps");
  std::set<std::string> earlier;
  std::set<std::string> folders;  // On a file system that ignores case.
  for (const api::Step& step : request.steps()) {
    if (!IsStepName(step.name())) {
      return refuse("a step's name is up to ", kMaxStepNameBytes,
                    " letters, digits, - and _, and is not 'previous': rename '", step.name(), "'");
    }
    for (const api::InputFile& file : step.earlier_results()) {
      const std::string& path = file.on_server().path();
      if (earlier.contains(path.substr(0, path.find('/')))) continue;
      return refuse("step ", step.name(), ": ", file.name(), ": no earlier step has that name");
    }
    if (!folders.insert(absl::AsciiStrToLower(step.name())).second) {
      return refuse("two steps are named ", step.name());
    }
    earlier.insert(step.name());
  }
  return absl::OkStatus();
}

Sha256 JobRecord::FingerprintOf(const std::vector<std::string>& inputs) {
  Sha256 fingerprint;
  fingerprint.AddField(header_.owner()).AddField(change_.source_hash);
  for (const std::string& name : inputs) fingerprint.AddField(name).AddField(DigestOfInput(name));
  return fingerprint;
}

void JobRecord::UpdateFingerprint(const std::vector<std::string>& inputs) {
  const api::JobRequest request = Request();
  Sha256 fingerprint = FingerprintOf(inputs);
  for (int i = 0; i < std::max(1, request.steps_size()); ++i) {
    AddToFingerprint(StepOf(request, i), fingerprint);
  }
  // So that a worker drops what it has prepared for the step before.
  fingerprint_ = fingerprint.AddField(header_.step()).Finish();
  database_.Run("UPDATE jobs SET fingerprint = ? WHERE id = ?", fingerprint_, id_);
}

void JobRecord::BeginStep() {
  const api::JobRequest request = Request();
  api::JobResult so_far = Result().value_or(api::JobResult());
  const int index = so_far.steps_size();
  const api::Step step = StepOf(request, index);
  if (step.has_name()) {
    header_.set_step(step.name());
    SaveHeader();
    Log(absl::StrCat("step ", step.name(), " begins"));
  }
  api::TaskSpec start;
  start.set_kind(step.command());
  *start.mutable_options() = step.options();
  start.set_start(true);
  start.set_intake(true);
  const absl::StatusOr<api::InputList> results = TakeResults(request, step, start);
  const absl::Status added = results.ok() ? AddInputs(results->files()) : results.status();
  if (!added.ok()) return Fail(added);

  if (step.has_name()) {
    api::StepResult& begun = *so_far.add_steps();
    begun.set_name(step.name());
    begun.set_command(step.command());
    begun.set_began(DateOf(change_.now));
    *begun.mutable_inputs() = start.files();
    database_.Run("REPLACE INTO results VALUES (?, ?)", id_, so_far);
  }
  AddTask(start, step.has_name() ? absl::StrCat(absl::Hex(index, absl::kZeroPad8)) : "", 0, 0);
}

void JobRecord::EndStep() {
  const api::JobRequest request = Request();
  JobResultBuilder builder;
  for (Rows rows =
           database_.Query("SELECT content FROM tasks WHERE job = ? ORDER BY position", id_);
       rows.Next();) {
    builder.Add(rows.Parse<api::Outcome>(0));
  }
  const double now = DateOf(change_.now);
  if (request.steps().empty()) {
    if (request.dry_run()) return EndTrial(api::Estimate());
    return Succeed(builder.Build(header_.command(), Inputs(), Status(), now - header_.submitted()));
  }

  api::JobResult so_far = Result().value_or(api::JobResult());
  api::StepResult& step = *so_far.mutable_steps()->rbegin();
  api::JobStatus own;
  const api::JobStatus status = Status();
  for (const api::StageStatus& stage : status.stages()) {
    absl::string_view name = stage.name();
    if (!absl::ConsumePrefix(&name, StageLabel(""))) continue;
    (*own.add_stages() = stage).set_name(std::string(name));
  }
  Sha256 fingerprint = FingerprintOf({step.inputs().begin(), step.inputs().end()});
  AddToFingerprint(request.steps(so_far.steps_size() - 1), fingerprint);
  step.set_fingerprint(fingerprint.Finish());
  step.set_ended(now);
  step.set_peak_bytes(builder.peak_bytes());
  AddStepResult(builder.Build(step.command(), InputsOf(step), own, now - step.began()), so_far);
  Keep(so_far);
  database_.Run("DELETE FROM tasks WHERE job = ?", id_);
  if (so_far.steps_size() < request.steps_size()) return BeginStep();
  if (request.dry_run()) return EndTrial(api::Estimate());
  AddOverview(status, now - header_.submitted(), so_far);
  Succeed(std::move(so_far));
}

std::string JobRecord::StageLabel(const std::string& stage) const {
  return header_.has_step() ? absl::StrCat(header_.step(), ": ", stage) : stage;
}

}  // namespace thaw::server
