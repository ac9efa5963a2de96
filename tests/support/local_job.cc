#include "tests/support/local_job.h"

#include <filesystem>
#include <memory>
#include <set>
#include <utility>

#include "proto/flags.h"

namespace thaw {
namespace {

// As in the service, a referenced file is out of reach until it has been asked for.
class LocalFiles : public Inputs::Source {
 public:
  explicit LocalFiles(const std::map<std::string, std::string>& contents) {
    for (const auto& [name, bytes] : contents) in_memory_[name] = io::FileFromString(name, bytes);
  }

  bool Supply(const std::string& file, const std::string& reference) {
    const std::string path = PathOf(file, reference);
    const bool found = in_memory_.contains(path) || std::filesystem::exists(path);
    (found ? supplied_ : lacking_).emplace(file, reference);
    return found;
  }

  bool Lacks(const std::string& file, const std::string& reference) const override {
    return lacking_.contains({file, reference});
  }

  bool Has(const std::string& file, const std::string& reference) const override {
    return supplied_.contains({file, reference});
  }

  absl::StatusOr<io::FileHandle> Open(const std::string& file,
                                      const std::string& reference) const override {
    const std::string path = PathOf(file, reference);
    if (!Has(file, reference)) return absl::InternalError(path + " was never asked for");
    const auto found = in_memory_.find(path);
    if (found != in_memory_.end()) return found->second;
    return io::OpenFile(path);
  }

 private:
  static std::string PathOf(const std::filesystem::path& file, const std::string& reference) {
    return reference.empty() ? file : file.parent_path() / reference;
  }

  std::map<std::string, io::FileHandle> in_memory_;
  std::set<std::pair<std::string, std::string>> supplied_;
  std::set<std::pair<std::string, std::string>> lacking_;
};

struct LocalJob {
  const Registry& registry;
  std::shared_ptr<LocalFiles> files;
  bool keep_prepared;
  const Device* device;
  PreparedData prepared;
  LocalJobResult result;

  absl::StatusOr<Blobs> Run(const Task& task, const std::vector<Blobs>& children) {
    if (!keep_prepared) prepared = {};
    THAW_ASSIGN_OR_RETURN(const TaskOutcome outcome,
                          registry.Run(task.kind, *task.options,
                                       {.inputs = Inputs(files),
                                        .arguments = task.arguments,
                                        .children = children,
                                        .progress = [](double, double) { return true; },
                                        .prepared = &prepared,
                                        .device = device}));
    for (const Reference& reference : outcome.missing) {
      if (files->Supply(outcome.missing_from, reference.name) || reference.optional) continue;
      return io::BadInput(outcome.missing_from, reference.where, ": cannot find ", reference.name);
    }
    if (!outcome.missing.empty()) return Run(task, children);

    result.kinds_run.push_back(task.kind);
    for (const auto& [name, blob] : outcome.results) {
      THAW_ASSIGN_OR_RETURN(result.files[name], blob.Read());
    }
    for (const auto& [section, json] : outcome.summary) result.summary[section] = json;
    result.warnings.insert(result.warnings.end(), outcome.warnings.begin(), outcome.warnings.end());
    result.findings.insert(result.findings.end(), outcome.findings.begin(), outcome.findings.end());
    if (!outcome.continuation) return outcome.outputs;

    std::vector<Blobs> outputs;
    for (const Task& child : outcome.children) {
      THAW_ASSIGN_OR_RETURN(outputs.emplace_back(), Run(child, {}));
    }
    return Run(*outcome.continuation, outputs);
  }
};

}  // namespace

absl::StatusOr<LocalJobResult> RunLocalJob(const Registry& registry, const std::string& kind,
                                           const google::protobuf::Message& options,
                                           const LocalJobSettings& settings) {
  LocalJob job{registry, std::make_shared<LocalFiles>(settings.files), settings.keep_prepared,
               settings.device};
  for (const NamedFile& file : FilesNamedIn(options)) {
    if (!job.files->Supply(file.name, "")) return io::BadInput(file.name, "no such file");
    for (const std::string& name : file.beside) job.files->Supply(file.name, name);
  }
  THAW_RETURN_IF_ERROR(job.Run(Task(kind, options), {}).status());
  return std::move(job.result);
}

}  // namespace thaw
