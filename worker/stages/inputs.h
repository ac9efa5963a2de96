#pragma once

// The user's files, as a task reaches them.

#include <memory>
#include <set>
#include <string>

#include "absl/status/statusor.h"
#include "worker/io/file.h"

namespace thaw {

// Thread-safe. A copy stays valid for the rest of the job on this worker. Opening is cheap, and a
// handle may hold a descriptor: keep only a few at a time.
class Inputs {
 public:
  // All the files of one job. `reference` is empty for a file that the options name.
  class Source {
   public:
    virtual ~Source() = default;
    virtual bool Has(const std::string& file, const std::string& reference) const = 0;
    // The client has looked for this optional file in vain.
    virtual bool Lacks(const std::string& /*file*/, const std::string& /*reference*/) const {
      return false;
    }
    virtual absl::StatusOr<io::FileHandle> Open(const std::string& file,
                                                const std::string& reference) const = 0;
  };

  explicit Inputs(std::shared_ptr<const Source> source) : source_(std::move(source)) {}

  // `file` is the value of one of this task's options that is marked `file: true`.
  absl::StatusOr<io::FileHandle> Open(const std::string& file) const {
    return OpenReferenced(file, "");
  }

  // A file that belongs to `file`: one that TaskContext::RequireReferenced has asked for, in this
  // task or an earlier one, or one that the option lists as `beside` and that was there.
  bool HasReferenced(const std::string& file, const std::string& name) const {
    return files_->contains(file) && source_->Has(file, name);
  }
  absl::StatusOr<io::FileHandle> OpenReferenced(const std::string& file,
                                                const std::string& name) const {
    if (files_->contains(file)) return source_->Open(file, name);
    return absl::InternalError(file + " is not named in this task's options");
  }

 private:
  friend class Registry;
  friend class TaskContext;

  std::shared_ptr<const Source> source_;
  // Those that the task's key covers.
  std::shared_ptr<const std::set<std::string>> files_ = std::make_shared<std::set<std::string>>();
};

}  // namespace thaw
