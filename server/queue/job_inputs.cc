// The part of JobRecord that gathers a job's inputs, among them other jobs' results.

#include <fnmatch.h>

#include <set>

#include "absl/strings/str_cat.h"
#include "proto/digest.h"
#include "proto/references.h"
#include "proto/status_macros.h"
#include "server/queue/job_record.h"
#include "server/store/ledger.h"

namespace thaw::server {
namespace {

namespace fs = std::filesystem;

std::string IdentityOf(const api::InputFile& file) {
  if (file.absent()) return "absent";
  if (file.has_sha256()) return file.sha256();
  const api::InputFile::InPlace& place = file.in_place();
  return absl::StrCat(file.size(), " ", place.modified_ns(), " ", place.changed_ns(), " ",
                      place.path());
}

// A job's results, as inputs for another.
class ResultFiles {
 public:
  explicit ResultFiles(const api::JobResult& result) {
    for (const api::Blob& blob : result.files()) by_name_[blob.name()] = blob;
  }

  std::optional<api::InputFile> Find(const fs::path& name) const {
    const auto found = by_name_.find(name.lexically_normal());
    if (found == by_name_.end()) return std::nullopt;
    api::InputFile file;
    file.set_size(found->second.size());
    file.set_sha256(found->second.sha256());
    if (found->second.has_content()) file.set_content(found->second.content());
    return file;
  }

  // The result that is named, or the one inside the folder, or all that match the pattern.
  std::vector<std::string> Match(const api::InputFile::OnServer& wanted) const {
    const fs::path path = fs::path(wanted.path()).lexically_normal();
    for (const std::string name : {path, (path / wanted.inside()).lexically_normal()}) {
      if (by_name_.contains(name)) return {name};
    }
    std::vector<std::string> names;
    for (const auto& [name, blob] : by_name_) {
      if (fnmatch(path.c_str(), name.c_str(), FNM_PATHNAME) == 0) names.push_back(name);
    }
    SortNaturally(names);
    return names;
  }

  // Those in the deepest folder of `path` that there is, with a folder's files as one.
  std::string NamesNear(fs::path path) const {
    constexpr int kMost = 24;
    std::set<std::string> names;
    for (bool last = false; names.empty() && !last; path = path.parent_path()) {
      last = !path.has_relative_path();
      const std::string start = last ? "" : (path / "").string();
      for (const auto& [name, blob] : by_name_) {
        if (!name.starts_with(start)) continue;
        const size_t slash = name.find('/', start.size());
        names.insert(slash == std::string::npos ? name : name.substr(0, slash + 1));
      }
    }
    std::string text;
    for (int count = 0; const std::string& name : names) {
      if (++count > kMost) return text + ", ...";
      absl::StrAppend(&text, count > 1 ? ", " : "", name);
    }
    return text;
  }

 private:
  std::map<std::string, api::Blob> by_name_;
};

}  // namespace

api::InputList JobRecord::Inputs() {
  api::InputList inputs;
  Rows rows =
      database_.Query("SELECT file FROM inputs WHERE job = ? ORDER BY name, reference", id_);
  while (rows.Next()) *inputs.add_files() = rows.Parse<api::InputFile>(0);
  return inputs;
}

api::InputList JobRecord::InputsOf(const api::StepResult& step) {
  const std::set<std::string> names(step.inputs().begin(), step.inputs().end());
  api::InputList own;
  const api::InputList all = Inputs();
  for (const api::InputFile& file : all.files()) {
    if (names.contains(file.name())) *own.add_files() = file;
  }
  return own;
}

const std::string& JobRecord::DigestOfInput(const std::string& name) {
  const auto [digest, is_new] = input_digests_.try_emplace(name);
  if (is_new) {
    Rows row =
        database_.Query("SELECT digest FROM input_digests WHERE job = ? AND name = ?", id_, name);
    if (row.Next()) digest->second = row.Text(0);
  }
  return digest->second;
}

absl::Status JobRecord::AddInputs(const InputFiles& files) {
  for (const api::InputFile& file : files) {
    database_.Run("INSERT OR IGNORE INTO inputs VALUES (?, ?, ?, ?)", id_, file.name(),
                  file.reference(), file);
    if (file.has_in_place() || file.absent()) continue;
    if (file.has_content()) {
      if (Sha256Of(file.content()) == file.sha256() && file.content().size() == file.size())
        continue;
      return absl::InvalidArgumentError(file.name() + ": its content has another digest or size");
    }
    if (change_.store.Size({header_.owner(), file.sha256()}).value_or(-1) != file.size()) {
      return absl::InvalidArgumentError(absl::StrCat(
          file.reference().empty() ? file.name() : file.reference(),
          ": the server has no such upload, or no longer; submit the job with its files"));
    }
    Hold(file.sha256(), "input");
  }
  std::map<std::string, Sha256> digests;
  const api::InputList inputs = Inputs();
  for (const api::InputFile& file : inputs.files()) {
    digests[file.name()].AddField(file.reference()).AddField(IdentityOf(file));
  }
  std::vector<std::string> names;
  for (auto& [name, digest] : digests) {
    names.push_back(name);
    input_digests_[name] = digest.Finish();
    database_.Run("REPLACE INTO input_digests VALUES (?, ?, ?)", id_, name, input_digests_[name]);
  }
  UpdateFingerprint(names);
  return absl::OkStatus();
}

absl::Status JobRecord::Start(const InputFiles& files) {
  ClearTasks();
  database_.Run("DELETE FROM inputs WHERE job = ?", id_);
  database_.Run("DELETE FROM results WHERE job = ?", id_);
  header_.clear_step();
  database_.Run("UPDATE jobs SET source_hash = ?, keeps = ? WHERE id = ?", change_.source_hash,
                int{kKeepsAll}, id_);
  InputFiles own;
  for (const api::InputFile& file : files) {
    if (!file.on_server().has_job()) {
      *own.Add() = file;
      continue;
    }
    const int64_t source = file.on_server().job();
    if (source >= id_ || !database_.Exists("SELECT 1 FROM jobs WHERE id = ? AND owner = ?", source,
                                           header_.owner())) {
      return absl::InvalidArgumentError(absl::StrCat(file.name(), ": you have no job ", source));
    }
    database_.Run("INSERT OR IGNORE INTO sources VALUES (?, ?)", id_, source);
  }
  THAW_RETURN_IF_ERROR(AddInputs(own));
  header_.clear_ended();
  header_.clear_error();
  header_.clear_stages();
  header_.set_state(api::JobStatus::WAITING);
  change_.opened.push_back(header_);
  CheckSources();
  return absl::OkStatus();
}

void JobRecord::CheckSources() {
  if (header_.state() != api::JobStatus::WAITING) return;
  header_.clear_awaited();
  const std::vector<int64_t> sources =
      database_.Ids("SELECT source FROM sources WHERE job = ?", id_);
  for (const int64_t id : sources) {
    const api::JobStatus source = JobRecord(change_, id).header();
    if (!source.has_ended()) {
      header_.add_awaited(id);
    } else if (source.state() != api::JobStatus::SUCCEEDED) {
      return Fail(absl::FailedPreconditionError(
          absl::StrCat("it needs the results of job ", id, ", which ",
                       source.state() == api::JobStatus::FAILED ? "failed" : "was cancelled")));
    }
  }
  if (header_.awaited().empty()) header_.set_state(api::JobStatus::RUNNING);
  SaveHeader();
  if (!header_.awaited().empty()) return;
  BeginStep();
  Settle();
}

absl::StatusOr<api::InputList> JobRecord::TakeResults(const api::JobRequest& request,
                                                      const api::Step& step, api::TaskSpec& start) {
  std::map<std::string, api::InputFile::OnServer> of_jobs;
  for (const api::InputFile& input : request.inputs()) {
    if (input.on_server().has_job()) of_jobs[input.name()] = input.on_server();
  }
  for (const std::string& name : step.files()) {
    if (!of_jobs.contains(name)) start.add_files(name);
  }
  const std::set<std::string> named(step.files().begin(), step.files().end());
  std::erase_if(of_jobs, [&](const auto& entry) { return !named.contains(entry.first); });
  for (const api::InputFile& input : step.earlier_results()) {
    (of_jobs[input.name()] = input.on_server()).set_job(id_);
  }

  api::InputList taken;
  std::map<int64_t, ResultFiles> results_of;
  for (const auto& [typed, wanted] : of_jobs) {
    if (!results_of.contains(wanted.job())) {
      const std::optional<api::JobResult> result = JobRecord(change_, wanted.job()).Result();
      if (!result) return absl::InvalidArgumentError(typed + ": its results have expired");
      results_of.emplace(wanted.job(), *result);
    }
    const ResultFiles& results = results_of.at(wanted.job());
    const bool is_own = wanted.job() == id_;
    api::Expansion& expansion = *start.add_expansions();
    expansion.set_name(typed);
    for (const fs::path path : results.Match(wanted)) {
      // Another option may take another file from the same folder, so the name is the file's own.
      const std::string name = (is_own ? std::string(kStepPrefix)
                                       : absl::StrCat(std::string(kJobPrefix), wanted.job(), "/")) +
                               path.string();
      expansion.add_files(name);
      start.add_files(name);
      api::InputFile& file = *taken.add_files() = results.Find(path).value_or(api::InputFile());
      file.set_name(name);
      file.mutable_on_server()->set_job(wanted.job());
      file.mutable_on_server()->set_path(path);
      for (const std::string& beside : wanted.beside()) {
        std::optional<api::InputFile> companion = results.Find(path.parent_path() / beside);
        if (!companion) continue;
        companion->set_name(name);
        companion->set_reference(beside);
        *taken.add_files() = *std::move(companion);
      }
    }
    if (!expansion.files().empty()) continue;
    return absl::InvalidArgumentError(
        absl::StrCat(typed, ": name one of the results of ",
                     is_own ? "the earlier steps" : absl::StrCat("job ", wanted.job()), ": ",
                     results.NamesNear(wanted.path())));
  }
  return taken;
}

api::InputFile JobRecord::InputNamed(const std::string& name) {
  Rows row = database_.Query(
      "SELECT file FROM inputs WHERE job = ? AND name = ? AND reference = ''", id_, name);
  return row.Next() ? row.Parse<api::InputFile>(0) : api::InputFile();
}

// A table that a job wrote names that job's other results, or the stacks that it read.
absl::StatusOr<api::InputList> JobRecord::FindAmongResults(api::MissingFiles& missing) {
  const api::InputFile::OnServer table = InputNamed(missing.table()).on_server();
  if (!table.has_job()) return api::InputList();
  JobRecord source(change_, table.job());
  const api::JobResult result = source.Result().value_or(api::JobResult());
  const ResultFiles results(result);
  // Two steps may have read different stacks by the same name.
  const auto writer = std::ranges::find(
      result.steps(), table.path().substr(0, table.path().find('/')), &api::StepResult::name);
  api::InputList inputs =
      writer == result.steps().end() ? source.Inputs() : source.InputsOf(*writer);
  std::map<std::string, api::InputFile> read;
  for (api::InputFile& file : *inputs.mutable_files()) {
    if (file.absent()) continue;
    file.clear_on_server();
    read.emplace(file.reference().empty() ? file.name() : file.reference(), file);
    if (file.reference().empty()) read.emplace(fs::path(file.name()).filename(), file);
  }

  api::MissingFiles leftovers;
  ReferenceSearch search = {.leftovers = &leftovers};
  AddAncestors(fs::path(table.path()).parent_path(), search.folders);
  search.find = [&](const fs::path& path) -> std::optional<api::InputFile> {
    if (auto file = results.Find(path)) return file;
    const auto found = read.find(path);
    return found == read.end() ? std::nullopt : std::optional(found->second);
  };
  absl::StatusOr<api::InputList> found = FindReferences(missing, search);
  missing.mutable_references()->Swap(leftovers.mutable_references());
  return found;
}

absl::Status JobRecord::AwaitFiles(int64_t task, const InputFiles& found,
                                   api::MissingFiles missing) {
  THAW_ASSIGN_OR_RETURN(api::InputList files, FindAmongResults(missing));
  files.mutable_files()->MergeFrom(found);
  database_.Run("UPDATE tasks SET state = 'needs files', missing = ? WHERE id = ?", missing, task);
  if (missing.references().empty()) return Supply(files.files());
  Log(absl::StrCat("needs ", missing.references_size(), " files that ", missing.table(), " names"));
  change_.noteworthy.push_back(id_);
  return AddInputs(files.files());
}

absl::Status JobRecord::Supply(const InputFiles& files) {
  THAW_RETURN_IF_ERROR(AddInputs(files));
  newly_ready_ = database_.Ids(
      "UPDATE tasks SET state = 'ready', missing = NULL WHERE job = ? AND state = 'needs files' "
      "RETURNING id",
      id_);
  Settle();
  return absl::OkStatus();
}

}  // namespace thaw::server
