#include "server/queue/job_record.h"

#include "absl/strings/str_cat.h"
#include "proto/digest.h"
#include "proto/error.h"
#include "proto/status_macros.h"
#include "server/store/ledger.h"

namespace thaw::server {
namespace {

using BlobList = google::protobuf::RepeatedPtrField<api::Blob>;

void Append(const BlobList& blobs, std::vector<const api::Blob*>& all) {
  for (const api::Blob& blob : blobs) all.push_back(&blob);
}

void AddToKey(const BlobList& blobs, Sha256& key) {
  key.AddField(absl::StrCat(blobs.size()));
  for (const api::Blob& blob : blobs) key.AddField(blob.name()).AddField(blob.sha256());
}

Need NeedOf(const api::TaskSpec& spec) {
  return spec.intake() ? kNeedsIntake : spec.gpu() ? kNeedsGpu : kNeedsCpu;
}

}  // namespace

std::vector<const api::Blob*> BlobsOf(const api::Outcome& outcome) {
  std::vector<const api::Blob*> all;
  Append(outcome.outputs().blobs(), all);
  Append(outcome.results(), all);
  Append(outcome.continuation().arguments(), all);
  for (const api::TaskSpec& child : outcome.children()) Append(child.arguments(), all);
  return all;
}

std::vector<const api::Blob*> BlobsOf(const api::Lease& lease) {
  std::vector<const api::Blob*> all;
  Append(lease.task().arguments(), all);
  for (const api::Outputs& child : lease.children()) Append(child.blobs(), all);
  return all;
}

JobRecord::JobRecord(Change& change, int64_t id)
    : change_(change), database_(change.database), id_(id) {
  const Rows row = database_.Row("SELECT status, fingerprint FROM jobs WHERE id = ?", id);
  header_ = row.Parse<api::JobStatus>(0);
  header_.set_id(id);
  fingerprint_ = row.Text(1);
}

JobRecord JobRecord::Create(Change& change, const std::string& owner,
                            const api::JobRequest& request) {
  api::JobStatus header;
  header.set_owner(owner);
  header.set_command(request.command());
  header.set_label(request.label());
  header.set_priority(request.priority());
  if (request.dry_run()) header.set_dry_run(true);
  header.set_submitted(DateOf(change.now));
  const int64_t id = change.database.Insert(
      "INSERT INTO jobs (owner, request_id, source_hash, keeps, status) "
      "VALUES (?, nullif(?, ''), '', ?, ?)",
      owner, request.request_id(), int{kKeepsAll}, header);
  change.database.Run("INSERT INTO requests VALUES (?, ?)", id, request);
  JobRecord job(change, id);
  job.Log(absl::StrCat(request.command(), " submitted by ", owner));
  return job;
}

api::JobRequest JobRecord::Request() {
  return database_.Row("SELECT request FROM requests WHERE job = ?", id_).Parse<api::JobRequest>(0);
}

std::optional<api::JobResult> JobRecord::Result() {
  Rows row = database_.Query("SELECT result FROM results WHERE job = ?", id_);
  if (!row.Next()) return std::nullopt;
  return row.Parse<api::JobResult>(0);
}

api::JobStatus JobRecord::Status() {
  api::JobStatus status = header_;
  if (status.has_ended()) return status;
  Rows rows = database_.Query(
      "SELECT name, unit, tasks_left, total, done, reused, seconds FROM stages "
      "WHERE job = ? AND name != '' ORDER BY position",
      id_);
  while (rows.Next()) {
    api::StageStatus& stage = *status.add_stages();
    stage.set_name(rows.Text(0));
    stage.set_unit(rows.Text(1));
    stage.set_tasks_left(rows.Int(2));
    stage.set_total(rows.Real(3));
    stage.set_done(rows.Real(4));
    stage.set_reused(rows.Real(5));
    stage.set_seconds(rows.Real(6));
  }
  Rows needy = database_.Query(
      "SELECT missing FROM tasks WHERE job = ? AND state = 'needs files' ORDER BY position", id_);
  if (needy.Next()) {
    status.set_state(api::JobStatus::NEEDS_FILES);
    *status.mutable_missing() = needy.Parse<api::MissingFiles>(0);
  }
  status.set_reading_inputs(
      status.has_missing() ||
      database_.Exists("SELECT 1 FROM tasks WHERE job = ? AND state = 'ready' AND need = ?", id_,
                       int{kNeedsIntake}));
  return status;
}

void JobRecord::Log(const std::string& text, bool notable) {
  database_.Run(
      "INSERT INTO events "
      "VALUES (?1, 1 + ifnull((SELECT max(number) FROM events WHERE job = ?1), 0), ?2, ?3, ?4)",
      id_, DateOf(change_.now), int{notable}, text);
  change_.log.push_back(absl::StrCat("job ", id_, ": ", text));
  if (notable) change_.noteworthy.push_back(id_);
}

void JobRecord::SaveHeader() {
  database_.Run("UPDATE jobs SET status = ?1, ended = iif(?2, ?3, NULL) WHERE id = ?4", header_,
                int{header_.has_ended()}, header_.ended(), id_);
  change_.noteworthy.push_back(id_);
}

void JobRecord::SetPriority(int priority) {
  header_.set_priority(priority);
  SaveHeader();
  change_.opened.push_back(header_);
}

void JobRecord::Hold(const std::string& sha256, const char* role) {
  database_.Run("INSERT OR IGNORE INTO holds VALUES (?, ?, ?, ?)", id_, sha256, role,
                header_.owner());
}

api::Lease JobRecord::Describe(int64_t task) {
  api::Lease work;
  work.set_job(id_);
  work.set_task_id(task);
  work.set_fingerprint(fingerprint_);
  *work.mutable_task() =
      database_.Row("SELECT content FROM tasks WHERE id = ?", task).Parse<api::TaskSpec>(0);
  Rows children =
      database_.Query("SELECT content FROM tasks WHERE waiter = ? ORDER BY position", task);
  while (children.Next()) *work.add_children() = children.Parse<api::Outcome>(0).outputs();
  return work;
}

std::string JobRecord::KeyOf(const api::Lease& work) {
  const api::TaskSpec& task = work.task();
  Sha256 key;
  key.AddField(header_.owner()).AddField(change_.source_hash);
  key.AddField(task.start() ? "start" : "task").AddField(task.kind());
  key.AddField(task.options().type_url()).AddField(task.options().value());
  key.AddField(absl::StrCat(task.files_size()));
  for (const std::string& name : task.files()) key.AddField(name).AddField(DigestOfInput(name));
  AddToKey(task.arguments(), key);
  for (const api::Outputs& child : work.children()) AddToKey(child.blobs(), key);
  return key.Finish();
}

int64_t JobRecord::AddTask(api::TaskSpec spec, const std::string& position, int64_t waiter,
                           int children) {
  if (!spec.stage().empty()) spec.set_stage(StageLabel(spec.stage()));
  const int64_t task = database_.Insert(
      "INSERT INTO tasks (job, position, state, need, waiter, children_left, content) "
      "VALUES (?, ?, ?, ?, ?, ?, ?)",
      id_, position, children > 0 ? "waiting" : "ready", int{NeedOf(spec)}, waiter, children, spec);
  database_.Run(
      "INSERT INTO stages (job, name, unit, tasks_left, total, position) "
      "VALUES (?1, ?2, ?3, 1, ?4, ?5) ON CONFLICT DO UPDATE "
      "SET tasks_left = tasks_left + 1, total = total + ?4, position = min(position, ?5)",
      id_, spec.stage(), spec.unit(), spec.units(), position);
  if (children == 0) newly_ready_.push_back(task);
  return task;
}

bool JobRecord::Recall(const api::Lease& work, const std::string& key) {
  const bool recalled = RecallOne(work, key);
  Settle();
  return recalled;
}

bool JobRecord::RecallOne(const api::Lease& work, const std::string& key) {
  api::Outcome outcome;
  if (Rows row = database_.Query("SELECT outcome FROM memory WHERE key = ?", key); row.Next()) {
    outcome = row.Parse<api::Outcome>(0);
  } else {
    return false;
  }
  for (const api::Blob* blob : BlobsOf(outcome)) {
    if (!blob->has_content() && !change_.store.Has({header_.owner(), blob->sha256()})) return false;
  }
  database_.Run("UPDATE memory SET job = ? WHERE key = ?", id_, key);
  Apply(work.task_id(), outcome, std::nullopt);
  return true;
}

void JobRecord::Settle() {
  while (!newly_ready_.empty()) {
    const api::Lease work = Describe(newly_ready_.back());
    newly_ready_.pop_back();
    change_.noteworthy.push_back(id_);
    if (RecallOne(work, KeyOf(work))) continue;
    const Rows row = database_.Row("SELECT position FROM tasks WHERE id = ?", work.task_id());
    change_.ready.push_back({id_, work.task_id(), row.Text(0), NeedOf(work.task())});
  }
}

absl::Status JobRecord::Complete(int64_t task, const std::string& key, const api::Outcome& outcome,
                                 absl::Duration took) {
  for (const api::Blob* blob : BlobsOf(outcome)) {
    if (blob->has_content()) continue;
    THAW_RETURN_IF_ERROR(change_.store.Size({header_.owner(), blob->sha256()}).status());
  }
  database_.Run("REPLACE INTO memory VALUES (?, ?, ?)", key, id_, outcome);
  if (header_.dry_run()) {
    const auto [waiter, spec] = WaiterAndSpec(task);
    api::Outcome timed = outcome;
    timed.set_seconds(absl::ToDoubleSeconds(took));
    Apply(task, timed, took);
    if (!header_.has_ended()) WeighTrial(waiter, spec);
  } else {
    Apply(task, outcome, took);
  }
  Settle();
  return absl::OkStatus();
}

void JobRecord::Apply(int64_t task, const api::Outcome& outcome,
                      std::optional<absl::Duration> took) {
  const auto [position, waiter, spec] = [&] {
    const Rows row =
        database_.Row("SELECT position, waiter, content FROM tasks WHERE id = ?", task);
    return std::tuple(row.Text(0), row.Int(1), row.Parse<api::TaskSpec>(2));
  }();
  for (const api::Blob* blob : BlobsOf(outcome)) {
    if (!blob->has_content()) Hold(blob->sha256(), "work");
  }
  database_.Run(
      "UPDATE stages SET tasks_left = tasks_left - 1, total = total + ?1 - ?2, done = done + ?1, "
      "reused = reused + ?3, seconds = seconds + ?4 WHERE job = ?5 AND name = ?6",
      outcome.units(), spec.units(), took ? 0 : outcome.units(),
      absl::ToDoubleSeconds(took.value_or(absl::ZeroDuration())), id_, spec.stage());

  if (outcome.has_continuation()) {
    api::Outcome own = outcome;
    own.clear_children();
    own.clear_continuation();
    database_.Run("UPDATE tasks SET state = 'done', waiter = 0, content = ? WHERE id = ?", own,
                  task);
    // '~' sorts after the children's digits.
    const int64_t continuation =
        AddTask(outcome.continuation(), position + "~", waiter, outcome.children_size());
    for (int i = 0; i < outcome.children_size(); ++i) {
      AddTask(outcome.children(i), absl::StrCat(position, absl::Hex(i, absl::kZeroPad8)),
              continuation, 0);
    }
    return;
  }
  database_.Run("UPDATE tasks SET state = 'done', content = ? WHERE id = ?", outcome, task);
  if (waiter == 0) return EndStep();
  database_.Run("UPDATE tasks SET children_left = children_left - 1 WHERE id = ?", waiter);
  if (database_.Row("SELECT children_left FROM tasks WHERE id = ?", waiter).Int(0) > 0) return;
  database_.Run("UPDATE tasks SET state = 'ready' WHERE id = ?", waiter);
  newly_ready_.push_back(waiter);
}

int JobRecord::CountLoss(int64_t task) {
  database_.Run("UPDATE tasks SET losses = losses + 1 WHERE id = ?", task);
  return database_.Row("SELECT losses FROM tasks WHERE id = ?", task).Int(0);
}

void JobRecord::Keep(const api::JobResult& result) {
  database_.Run("REPLACE INTO results VALUES (?, ?)", id_, result);
  if (header_.dry_run()) return;
  for (const api::Blob& file : result.files()) {
    if (!file.has_content()) Hold(file.sha256(), "result");
  }
}

void JobRecord::Succeed(api::JobResult result) {
  api::JobStatus ending = Status();
  result.set_fingerprint(fingerprint_);
  Keep(result);
  for (const std::string& warning : result.warnings()) Log("warning: " + warning);
  Log("succeeded");
  ending.set_state(api::JobStatus::SUCCEEDED);
  End(std::move(ending));
}

void JobRecord::Fail(const absl::Status& error) {
  if (header_.has_ended()) return;
  const bool cancelled = absl::IsCancelled(error);
  api::JobStatus ending = Status();
  ending.set_state(cancelled ? api::JobStatus::CANCELLED : api::JobStatus::FAILED);
  api::Error& told = *ending.mutable_error() = ToError(error);
  if (header_.has_step() && !cancelled) told.set_message("step " + StageLabel(told.message()));
  Log(absl::StrCat(cancelled ? "" : "failed: ", told.message()));
  End(std::move(ending));
}

void JobRecord::End(api::JobStatus ending) {
  header_ = std::move(ending);
  header_.clear_missing();
  header_.clear_awaited();
  header_.clear_reading_inputs();
  header_.set_ended(DateOf(change_.now));
  SaveHeader();
  ClearTasks();
  newly_ready_.clear();
  change_.ended.push_back(header_);
}

void JobRecord::ClearTasks() {
  database_.Run("DELETE FROM input_digests WHERE job = ?", id_);
  database_.Run("DELETE FROM sources WHERE job = ?", id_);
  database_.Run("DELETE FROM stages WHERE job = ?", id_);
  database_.Run("DELETE FROM tasks WHERE job = ?", id_);
}

}  // namespace thaw::server
