#include "worker/daemon/job_files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proto/status_macros.h"

namespace thaw::daemon {
namespace {

const std::string& NameOf(const api::InputFile& file) {
  return file.reference().empty() ? file.name() : file.reference();
}

absl::Status Changed(const api::InputFile& file) {
  return io::BadInput(NameOf(file), "the file changed while the job was running");
}

bool IsAsRecorded(const struct stat& now, const api::InputFile& file) {
  return now.st_size == file.size() && Nanoseconds(now.st_mtim) == file.in_place().modified_ns() &&
         Nanoseconds(now.st_ctim) == file.in_place().changed_ns();
}

// The path had no link in it when it was checked against the owner's roots, so a link that has come
// since is not followed.
absl::StatusOr<io::FileHandle> OpenInPlace(const api::InputFile& file) {
  const std::filesystem::path path = file.in_place().path();
  Descriptor folder;
  for (const std::filesystem::path& part : path.parent_path()) {
    const int next =
        openat(folder.get(), part.c_str(), O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (next < 0) return errno == ENOTDIR ? Changed(file) : DiskError("read", path);
    folder = Descriptor(next);
  }
  const int descriptor =
      openat(folder.get(), path.filename().c_str(), O_RDONLY | O_NOFOLLOW | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) return errno == ELOOP ? Changed(file) : DiskError("read", path);
  struct stat now = {};
  if (fstat(descriptor, &now) == 0 && IsAsRecorded(now, file)) {
    return io::FileFromDescriptor(NameOf(file), descriptor);
  }
  close(descriptor);
  return Changed(file);
}

}  // namespace

JobFiles::JobFiles(const api::InputList& inputs, const LeaseLink& link) : link_(link) {
  for (const api::InputFile& file : inputs.files()) files_[{file.name(), file.reference()}] = file;
}

bool JobFiles::Has(const std::string& file, const std::string& reference) const {
  return files_.contains({file, reference}) && !Lacks(file, reference);
}

bool JobFiles::Lacks(const std::string& file, const std::string& reference) const {
  const auto found = files_.find({file, reference});
  return found != files_.end() && found->second.absent();
}

absl::StatusOr<io::FileHandle> JobFiles::Open(const std::string& file,
                                              const std::string& reference) const {
  if (!Has(file, reference)) {
    return io::BadInput(reference.empty() ? file : reference, "the job came without this file");
  }
  const api::InputFile& input = files_.at({file, reference});
  if (!input.has_in_place()) {
    return input.has_content() ? io::FileFromString(NameOf(input), input.content())
                               : link_.Open(NameOf(input), input.sha256(), input.size());
  }
  const absl::MutexLock lock(&mutex_);
  std::weak_ptr<const io::File>& known = opened_in_place_[&input];
  if (io::FileHandle handle = known.lock()) return handle;
  absl::StatusOr<io::FileHandle> handle = OpenInPlace(input);
  if (handle.ok()) known = *handle;
  // Otherwise it may be this worker that lacks a mount or a permission, as the error says.
  if (absl::IsInternal(handle.status())) opened_in_place_.erase(&input);
  return handle;
}

absl::Status JobFiles::CheckUnchanged() const {
  const absl::MutexLock lock(&mutex_);
  for (const auto& [file, handle] : opened_in_place_) {
    struct stat now = {};
    if (lstat(file->in_place().path().c_str(), &now) != 0 || !IsAsRecorded(now, *file)) {
      return Changed(*file);
    }
  }
  std::erase_if(opened_in_place_, [](const auto& entry) { return entry.second.expired(); });
  return absl::OkStatus();
}

}  // namespace thaw::daemon
