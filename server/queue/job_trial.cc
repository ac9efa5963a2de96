// The part of JobRecord that cuts a dry run short. The job runs until the pace of a fork's children
// has been measured; their units, and what the forking task foresaw, then give the rest.

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "proto/wording.h"
#include "server/queue/job_record.h"

namespace thaw::server {
namespace {

// Of tasks' time. Work that is shorter than the first is done rather than estimated.
constexpr double kShortestTrialSeconds = 8;
constexpr double kLongestTrialSeconds = 120;
constexpr int kChildDigits = 8;  // What a child adds to its parent's position.

std::vector<std::string> Sentences(const api::Estimate& estimate) {
  const bool ran_whole = !estimate.has_stage();
  const bool is_whole = !estimate.at_least() && estimate.steps_left().empty();
  std::vector<std::string> lines = {
      ran_whole ? "Dry run: the job is so short that all of it was tried, without fault"
                : absl::StrCat("Dry run: no fault up to '", estimate.stage(), "'"),
      absl::StrCat("Time: ", is_whole ? "about " : "at least ", TimeText(estimate.seconds()),
                   " on one worker"),
      absl::StrCat("Memory: ", ran_whole ? "" : "at least ", BytesText(estimate.peak_bytes()),
                   " for each worker")};
  if (estimate.at_least()) lines[1] += ", without what follows that stage";
  if (!estimate.steps_left().empty()) {
    lines.push_back("Steps not tried or counted: " + absl::StrJoin(estimate.steps_left(), ", "));
  }
  return lines;
}

}  // namespace

double JobRecord::TaskSeconds() {
  return database_.Row("SELECT total(seconds) FROM stages WHERE job = ?", id_).Real(0);
}

void JobRecord::WeighRunningTask(int64_t task, const RunningTask& running) {
  const auto [waiter, spec] = WaiterAndSpec(task);
  // Without a unit it is set-up, and the bulk of the work is yet to come.
  if (waiter != 0 && !spec.unit().empty() && spec.units() > 0) WeighTrial(waiter, spec, running);
}

std::pair<int64_t, api::TaskSpec> JobRecord::WaiterAndSpec(int64_t task) {
  const Rows row = database_.Row("SELECT waiter, content FROM tasks WHERE id = ?", task);
  return {row.Int(0), row.Parse<api::TaskSpec>(1)};
}

void JobRecord::WeighTrial(int64_t waiter, const api::TaskSpec& task, const RunningTask& running) {
  const double spent = TaskSeconds() + running.seconds;
  if (task.intake() || spent < kShortestTrialSeconds) return;
  // A task may count in finer steps than it was planned in.
  const double scale = running.progress.total() > 0 ? task.units() / running.progress.total() : 1;
  double units = running.progress.done() * scale;
  double units_left = -units;
  std::vector<api::Outcome> timed;
  std::string position;
  for (Rows rows = database_.Query("SELECT state, content, position FROM tasks "
                                   "WHERE waiter = ?1 AND ?1 != 0 ORDER BY position",
                                   waiter);
       rows.Next();) {
    position = rows.Text(2);
    if (rows.Text(0) != "done") {
      units_left += rows.Parse<api::TaskSpec>(1).units();
      continue;
    }
    api::Outcome outcome = rows.Parse<api::Outcome>(1);
    units += outcome.units();
    if (outcome.has_seconds() && outcome.units() > 0) timed.push_back(std::move(outcome));
  }
  api::Outcome parent;
  position.resize(position.find_last_not_of('~') + 1);
  if (position.size() >= kChildDigits) {
    Rows row = database_.Query("SELECT content FROM tasks WHERE job = ? AND position = ?", id_,
                               position.substr(0, position.size() - kChildDigits));
    if (row.Next()) parent = row.Parse<api::Outcome>(0);
  }

  double seconds_per_unit = running.seconds_per_unit / scale;
  if (seconds_per_unit == 0 && !timed.empty()) {
    // A worker's first task also prepares the data.
    if (timed.size() == 1 && units_left > 0) return;
    double timed_seconds = 0;
    double timed_units = 0;
    for (size_t i = timed.size() > 1 ? 1 : 0; i < timed.size(); ++i) {
      timed_seconds += timed[i].seconds();
      timed_units += timed[i].units();
    }
    seconds_per_unit = timed_seconds / timed_units;
  }
  const double to_come =
      (units_left + parent.later_work() * (units + units_left)) * seconds_per_unit;
  if (to_come < kShortestTrialSeconds && spent < kLongestTrialSeconds) return;
  api::Estimate estimate;
  estimate.set_seconds(running.seconds + to_come);
  estimate.set_peak_bytes(running.progress.peak_bytes());
  estimate.set_stage(task.stage());
  estimate.set_at_least(!parent.has_later_work());
  EndTrial(std::move(estimate));
}

void JobRecord::EndTrial(api::Estimate estimate) {
  estimate.set_seconds(estimate.seconds() + TaskSeconds());
  const auto include = [&](int64_t bytes) {
    estimate.set_peak_bytes(std::max(estimate.peak_bytes(), bytes));
  };
  for (Rows rows =
           database_.Query("SELECT content FROM tasks WHERE job = ? AND state = 'done'", id_);
       rows.Next();) {
    include(rows.Parse<api::Outcome>(0).peak_bytes());
  }
  const api::JobResult so_far = Result().value_or(api::JobResult());
  for (const api::StepResult& step : so_far.steps()) include(step.peak_bytes());
  const api::JobRequest request = Request();
  for (int i = so_far.steps_size(); i < request.steps_size(); ++i) {
    estimate.add_steps_left(request.steps(i).name());
  }
  api::JobResult result;
  for (const std::string& line : Sentences(estimate)) result.add_findings(line);
  *result.mutable_estimate() = std::move(estimate);
  Succeed(std::move(result));
}

}  // namespace thaw::server
