#include "server/queue/job_record.h"

#include "absl/strings/str_cat.h"
#include "proto/digest.h"
#include "proto/error.h"
#include "server/queue/job_result.h"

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

std::string IdentityOf(const api::InputFile& file) {
  if (file.has_sha256()) return file.sha256();
  const api::InputFile::InPlace& place = file.in_place();
  return absl::StrCat(file.size(), " ", place.modified_ns(), " ", place.changed_ns(), " ",
                      place.path());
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

JobRecord::JobRecord(const Storage& storage, int64_t id)
    : database_(storage.database), store_(storage.store), now_(storage.now), id_(id) {
  auto row = database_.Row("SELECT owner, source_hash, fingerprint FROM jobs WHERE id = ?", id);
  owner_ = row.getColumn(0).getString();
  source_hash_ = row.getColumn(1).getString();
  fingerprint_ = row.getColumn(2).getString();
}

int64_t JobRecord::Create(const Storage& storage, const std::string& owner,
                          const std::string& source_hash, const api::JobRequest& request) {
  api::TaskSpec start;
  start.set_kind(request.command());
  *start.mutable_options() = request.options();
  for (const api::InputFile& file : request.inputs()) {
    if (file.reference().empty()) start.add_files(file.name());
  }
  start.set_start(true);
  start.set_intake(true);
  const int64_t id = storage.database.Insert(
      "INSERT INTO jobs (owner, source_hash, start, submitted_us) VALUES (?, ?, ?, ?)", owner,
      source_hash, start, absl::ToUnixMicros(storage.now));
  JobRecord job(storage, id);
  job.AddInputs(request.inputs());
  job.AddTask(start, "", 0, 0);
  job.RecallNewlyReady();
  return id;
}

api::InputList JobRecord::Inputs() {
  api::InputList inputs;
  auto rows =
      database_.Query("SELECT file FROM inputs WHERE job = ? ORDER BY name, reference", id_);
  while (rows.executeStep()) *inputs.add_files() = Parse<api::InputFile>(rows.getColumn(0));
  return inputs;
}

api::JobStatus JobRecord::Status() {
  auto ended = database_.Query("SELECT ending FROM jobs WHERE id = ? AND ending NOT NULL", id_);
  if (ended.executeStep()) return Parse<api::JobStatus>(ended.getColumn(0));

  api::JobStatus status;
  status.set_state(api::JobStatus::RUNNING);
  auto rows = database_.Query(
      "SELECT name, unit, tasks_left, total, done, reused, seconds FROM stages "
      "WHERE job = ? AND name != '' ORDER BY position",
      id_);
  while (rows.executeStep()) {
    api::StageStatus& stage = *status.add_stages();
    stage.set_name(rows.getColumn(0).getString());
    stage.set_unit(rows.getColumn(1).getString());
    stage.set_tasks_left(rows.getColumn(2).getInt64());
    stage.set_total(rows.getColumn(3).getDouble());
    stage.set_done(rows.getColumn(4).getDouble());
    stage.set_reused(rows.getColumn(5).getDouble());
    stage.set_seconds(rows.getColumn(6).getDouble());
  }
  auto needy = database_.Query(
      "SELECT missing FROM tasks WHERE job = ? AND state = 'needs files' ORDER BY position", id_);
  if (needy.executeStep()) {
    status.set_state(api::JobStatus::NEEDS_FILES);
    *status.mutable_missing() = Parse<api::MissingFiles>(needy.getColumn(0));
  }
  return status;
}

void JobRecord::AddInputs(const InputFiles& files) {
  for (const api::InputFile& file : files) {
    database_.Run("INSERT OR IGNORE INTO inputs VALUES (?, ?, ?, ?)", id_, file.name(),
                  file.reference(), file);
    if (file.has_in_place()) continue;
    database_.Run("INSERT OR IGNORE INTO job_blobs VALUES (?, ?)", id_, file.sha256());
  }
  std::map<std::string, Sha256> digests;
  const api::InputList inputs = Inputs();
  for (const api::InputFile& file : inputs.files()) {
    digests[file.name()].AddField(file.reference()).AddField(IdentityOf(file));
  }
  for (auto& [name, digest] : digests) {
    input_digests_[name] = digest.Finish();
    database_.Run("REPLACE INTO input_digests VALUES (?, ?, ?)", id_, name, input_digests_[name]);
  }
  api::Lease start;
  *start.mutable_task() =
      Parse<api::TaskSpec>(database_.Row("SELECT start FROM jobs WHERE id = ?", id_).getColumn(0));
  fingerprint_ = KeyOf(start);
  database_.Run("UPDATE jobs SET fingerprint = ? WHERE id = ?", fingerprint_, id_);
}

void JobRecord::Supply(const InputFiles& files) {
  AddInputs(files);
  auto rows = database_.Query(
      "UPDATE tasks SET state = 'ready', missing = NULL WHERE job = ? AND state = 'needs files' "
      "RETURNING id",
      id_);
  while (rows.executeStep()) newly_ready_.push_back(rows.getColumn(0).getInt64());
  RecallNewlyReady();
}

api::Lease JobRecord::Describe(int64_t task) {
  api::Lease work;
  work.set_job(id_);
  work.set_fingerprint(fingerprint_);
  *work.mutable_task() =
      Parse<api::TaskSpec>(database_.Row("SELECT spec FROM tasks WHERE id = ?", task).getColumn(0));
  auto children = database_.Query(
      "SELECT outcome FROM tasks JOIN memory USING (key) WHERE waiter = ? ORDER BY position", task);
  while (children.executeStep()) {
    *work.add_children() = Parse<api::Outcome>(children.getColumn(0)).outputs();
  }
  return work;
}

std::string JobRecord::KeyOf(const api::Lease& work) {
  if (input_digests_.empty()) {
    auto rows = database_.Query("SELECT name, digest FROM input_digests WHERE job = ?", id_);
    while (rows.executeStep()) {
      input_digests_[rows.getColumn(0).getString()] = rows.getColumn(1).getString();
    }
  }
  const api::TaskSpec& task = work.task();
  Sha256 key;
  key.AddField(owner_).AddField(source_hash_).AddField(task.start() ? "start" : "task");
  key.AddField(task.kind()).AddField(task.options().type_url()).AddField(task.options().value());
  key.AddField(absl::StrCat(task.files_size()));
  for (const std::string& name : task.files()) key.AddField(name).AddField(input_digests_[name]);
  AddToKey(task.arguments(), key);
  for (const api::Outputs& child : work.children()) AddToKey(child.blobs(), key);
  return key.Finish();
}

int64_t JobRecord::AddTask(const api::TaskSpec& spec, const std::string& position, int64_t waiter,
                           int children) {
  const int64_t task = database_.Insert(
      "INSERT INTO tasks (job, position, state, intake, waiter, children_left, spec) "
      "VALUES (?, ?, ?, ?, ?, ?, ?)",
      id_, position, children > 0 ? "waiting" : "ready", int{spec.intake()}, waiter, children,
      spec);
  database_.Run(
      "INSERT INTO stages (job, name, unit, tasks_left, total, position) "
      "VALUES (?1, ?2, ?3, 1, ?4, ?5) ON CONFLICT DO UPDATE "
      "SET tasks_left = tasks_left + 1, total = total + ?4, position = min(position, ?5)",
      id_, spec.stage(), spec.unit(), spec.units(), position);
  if (children == 0) newly_ready_.push_back(task);
  return task;
}

bool JobRecord::Recall(int64_t task) {
  const bool recalled = RecallOne(task);
  RecallNewlyReady();
  return recalled;
}

bool JobRecord::RecallOne(int64_t task) {
  const api::Lease work = Describe(task);
  const std::string key = KeyOf(work);
  auto row = database_.Query("SELECT outcome FROM memory WHERE key = ?", key);
  if (!row.executeStep()) return false;
  const auto outcome = Parse<api::Outcome>(row.getColumn(0));
  row.reset();
  for (const api::Blob* blob : BlobsOf(outcome)) {
    if (!blob->has_content() && !store_.Has(blob->sha256())) return false;
  }
  Apply(task, work.task(), key, outcome, std::nullopt);
  return true;
}

void JobRecord::RecallNewlyReady() {
  while (!newly_ready_.empty()) {
    const int64_t task = newly_ready_.back();
    newly_ready_.pop_back();
    RecallOne(task);
  }
}

void JobRecord::Complete(int64_t task, const api::Outcome& outcome, absl::Duration took) {
  const api::Lease work = Describe(task);
  const std::string key = KeyOf(work);
  database_.Run("REPLACE INTO memory VALUES (?, ?, ?)", key, owner_, outcome);
  Apply(task, work.task(), key, outcome, took);
  RecallNewlyReady();
}

void JobRecord::Apply(int64_t task, const api::TaskSpec& spec, const std::string& key,
                      const api::Outcome& outcome, std::optional<absl::Duration> took) {
  auto row = database_.Row("SELECT position, waiter FROM tasks WHERE id = ?", task);
  const std::string position = row.getColumn(0).getString();
  const int64_t waiter = row.getColumn(1).getInt64();
  row.reset();
  database_.Run("UPDATE tasks SET state = 'done', key = ?, waiter = ?, spec = x'' WHERE id = ?",
                key, outcome.has_continuation() ? 0 : waiter, task);
  database_.Run(
      "UPDATE stages SET tasks_left = tasks_left - 1, total = total + ?1 - ?2, done = done + ?1, "
      "reused = reused + ?3, seconds = seconds + ?4 WHERE job = ?5 AND name = ?6",
      outcome.units(), spec.units(), took ? 0 : outcome.units(),
      absl::ToDoubleSeconds(took.value_or(absl::ZeroDuration())), id_, spec.stage());

  if (outcome.has_continuation()) {
    // '~' sorts after the children's digits.
    const int64_t continuation =
        AddTask(outcome.continuation(), position + "~", waiter, outcome.children_size());
    for (int i = 0; i < outcome.children_size(); ++i) {
      AddTask(outcome.children(i), absl::StrCat(position, absl::Hex(i, absl::kZeroPad8)),
              continuation, 0);
    }
    return;
  }
  if (waiter == 0) return Succeed();
  database_.Run(
      "UPDATE tasks SET children_left = children_left - 1, "
      "state = iif(children_left = 1, 'ready', state) WHERE id = ?",
      waiter);
  if (database_.Exists("SELECT 1 FROM tasks WHERE id = ? AND state = 'ready'", waiter)) {
    newly_ready_.push_back(waiter);
  }
}

void JobRecord::AwaitFiles(int64_t task, const api::MissingFiles& missing) {
  database_.Run("UPDATE tasks SET state = 'needs files', missing = ? WHERE id = ?", missing, task);
}

int JobRecord::CountLoss(int64_t task) {
  database_.Run("UPDATE tasks SET losses = losses + 1 WHERE id = ?", task);
  return database_.Row("SELECT losses FROM tasks WHERE id = ?", task).getColumn(0).getInt();
}

void JobRecord::Succeed() {
  api::JobStatus ending = Status();
  auto job = database_.Row("SELECT start, submitted_us FROM jobs WHERE id = ?", id_);
  JobResultBuilder result(Parse<api::TaskSpec>(job.getColumn(0)).kind(), fingerprint_);
  const absl::Duration took = now_ - absl::FromUnixMicros(job.getColumn(1).getInt64());
  job.reset();
  auto outcomes = database_.Query(
      "SELECT outcome FROM tasks JOIN memory USING (key) WHERE job = ? AND state = 'done' "
      "ORDER BY position",
      id_);
  while (outcomes.executeStep()) result.Add(Parse<api::Outcome>(outcomes.getColumn(0)));

  *ending.mutable_result() = result.Build(Inputs(), ending, took);
  ending.set_state(api::JobStatus::SUCCEEDED);
  for (const api::Blob& file : ending.result().files()) {
    database_.Run("INSERT OR IGNORE INTO job_blobs VALUES (?, ?)", id_, file.sha256());
  }
  End(ending);
}

void JobRecord::Fail(const absl::Status& error) {
  api::JobStatus ending = Status();
  ending.set_state(absl::IsCancelled(error) ? api::JobStatus::CANCELLED : api::JobStatus::FAILED);
  ending.clear_missing();
  *ending.mutable_error() = ToError(error);
  End(ending);
}

void JobRecord::End(const api::JobStatus& ending) {
  database_.Run("UPDATE jobs SET ending = ? WHERE id = ? AND ending IS NULL", ending, id_);
  for (const char* table : {"inputs", "input_digests", "tasks", "stages"}) {
    database_.Run(absl::StrCat("DELETE FROM ", table, " WHERE job = ?").c_str(), id_);
  }
}

}  // namespace thaw::server
