#include "worker/stages/stage.h"

#include <exception>
#include <new>
#include <set>

#include "absl/strings/str_cat.h"
#include "nlohmann/json.hpp"
#include "proto/flags.h"

namespace thaw {

Task::Task(std::string kind, const google::protobuf::Message& options, Blobs arguments,
           double units)
    : kind(std::move(kind)),
      options(CopyOf(options)),
      arguments(std::move(arguments)),
      units(units) {}

absl::Status TaskContext::RequireReferenced(const std::string& table,
                                            std::span<const Reference> references) {
  std::set<std::string> seen;
  for (const Reference& reference : references) {
    if (reference.name.empty()) return io::BadInput(table, reference.where, ": no file is named");
    if (inputs().HasReferenced(table, reference.name)) continue;
    if (reference.optional && inputs().source_->Lacks(table, reference.name)) continue;
    if (seen.insert(reference.name).second) outcome_.missing.push_back(reference);
  }
  if (seen.empty()) return absl::OkStatus();
  outcome_.missing_from = table;
  return absl::FailedPreconditionError("waiting for the files that " + table + " names");
}

void TaskContext::Summarize(const std::string& section, const nlohmann::ordered_json& content) {
  // File names need not be UTF-8.
  outcome_.summary[section] =
      content.dump(-1, ' ', false, nlohmann::ordered_json::error_handler_t::replace);
}

absl::StatusOr<const Registry::Entry*> Registry::Find(const std::string& kind) const {
  const auto found = entries_.find(kind);
  if (found != entries_.end()) return &found->second;
  return absl::UnimplementedError(absl::StrCat("this worker cannot run '", kind, "'"));
}

absl::StatusOr<const Registry::Entry*> Registry::Match(
    const std::string& kind, const google::protobuf::Message& options) const {
  THAW_ASSIGN_OR_RETURN(const Entry* entry, Find(kind));
  if (entry->prototype->GetDescriptor() == options.GetDescriptor()) return entry;
  return absl::InternalError(absl::StrCat("'", kind, "' takes ", entry->prototype->GetTypeName(),
                                          ", not ", options.GetTypeName()));
}

absl::StatusOr<TaskOutcome> Registry::Run(const std::string& kind,
                                          const google::protobuf::Message& options,
                                          TaskEnvironment environment) const {
  THAW_ASSIGN_OR_RETURN(const Entry* entry, Match(kind, options));
  const auto normalized = CopyOf(options);
  THAW_RETURN_IF_ERROR(NormalizeOptions(*normalized));
  auto files = std::make_shared<std::set<std::string>>();
  for (const NamedFile& file : FilesNamedIn(options)) files->insert(file.name);
  environment.inputs.files_ = std::move(files);

  TaskContext context(std::move(environment));
  absl::Status status;
  try {
    status = entry->run(*normalized, context);
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError("the worker ran out of memory in '" + kind + "'");
  } catch (const std::exception& error) {
    return absl::InternalError(absl::StrCat("'", kind, "' failed: ", error.what()));
  }
  TaskOutcome outcome = std::move(context).TakeOutcome();
  if (!outcome.missing.empty()) return outcome;
  THAW_RETURN_IF_ERROR(status);
  if (outcome.continuation) {
    THAW_RETURN_IF_ERROR(
        Match(outcome.continuation->kind, *outcome.continuation->options).status());
  }
  for (const Task& child : outcome.children) {
    THAW_RETURN_IF_ERROR(Match(child.kind, *child.options).status());
  }
  return outcome;
}

}  // namespace thaw
