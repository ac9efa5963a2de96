#pragma once

// A job's input files: opened in place, or in the server's store.

#include <map>
#include <memory>
#include <string>
#include <utility>

#include "absl/synchronization/mutex.h"
#include "worker/daemon/lease_link.h"
#include "worker/stages/inputs.h"

namespace thaw::daemon {

// Thread-safe. Holds no file open.
class JobFiles : public Inputs::Source {
 public:
  // `link` must outlive every handle.
  JobFiles(const api::InputList& inputs, const LeaseLink& link);

  bool Has(const std::string& file, const std::string& reference) const override;
  bool Lacks(const std::string& file, const std::string& reference) const override;
  absl::StatusOr<io::FileHandle> Open(const std::string& file,
                                      const std::string& reference) const override;

  // Fails if a file that was open at any time since the last call differs from the job's record.
  absl::Status CheckUnchanged() const;

 private:
  const LeaseLink& link_;
  std::map<std::pair<std::string, std::string>, api::InputFile> files_;
  mutable absl::Mutex mutex_;
  mutable std::map<const api::InputFile*, std::weak_ptr<const io::File>> opened_in_place_
      ABSL_GUARDED_BY(mutex_);
};

}  // namespace thaw::daemon
