#include "worker/daemon/job_files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstring>

#include "proto/status_macros.h"

namespace thaw::daemon {
namespace {

const std::string& NameOf(const api::InputFile& file) {
  return file.reference().empty() ? file.name() : file.reference();
}

absl::StatusOr<io::FileHandle> OpenAt(const std::string& path, const api::InputFile& file) {
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) return DiskError("read", path);
  return io::FileFromDescriptor(NameOf(file), descriptor);
}

class UploadedFile : public io::File {
 public:
  UploadedFile(const api::InputFile& file, const LeaseLink& link)
      : File(NameOf(file), file.size()), sha256_(file.sha256()), link_(link) {}

  absl::Status ReadAt(int64_t offset, std::span<std::byte> out) const override {
    if (offset < 0 || std::ssize(out) > size() - offset) {
      return io::BadInput(name(), "the file ends early, after ", size(), " bytes");
    }
    api::ReadRequest range = link_.Grant();
    range.set_sha256(sha256_);
    range.set_offset(offset);
    range.set_size(out.size());
    return link_.connection.Read(std::move(range), [&](std::string_view chunk) {
      std::memcpy(out.data(), chunk.data(), chunk.size());
      out = out.subspan(chunk.size());
      return absl::OkStatus();
    });
  }

 private:
  std::string sha256_;
  const LeaseLink& link_;
};

}  // namespace

JobFiles::JobFiles(const api::InputList& inputs, const LeaseLink& link)
    : link_(link), store_folder_(inputs.store_folder()) {
  for (const api::InputFile& file : inputs.files()) files_[{file.name(), file.reference()}] = file;
}

bool JobFiles::Has(const std::string& file, const std::string& reference) const {
  return files_.contains({file, reference});
}

absl::StatusOr<io::FileHandle> JobFiles::Open(const std::string& file,
                                              const std::string& reference) const {
  const auto found = files_.find({file, reference});
  if (found == files_.end()) {
    return io::BadInput(reference.empty() ? file : reference, "the job came without this file");
  }
  const api::InputFile& input = found->second;
  if (!input.has_in_place()) return OpenUpload(input);

  const absl::MutexLock lock(&mutex_);
  std::weak_ptr<const io::File>& known = opened_in_place_[&input];
  if (io::FileHandle handle = known.lock()) return handle;
  THAW_ASSIGN_OR_RETURN(io::FileHandle handle, OpenAt(input.in_place().path(), input));
  known = handle;
  return handle;
}

io::FileHandle JobFiles::OpenUpload(const api::InputFile& input) const {
  // On another machine, that path may be anyone's: only this account's own store is trusted.
  struct stat folder = {};
  if (stat(store_folder_.c_str(), &folder) == 0 && folder.st_uid == geteuid()) {
    const auto stored = OpenAt(store_folder_ + "/" + input.sha256(), input);
    if (stored.ok() && (*stored)->size() == input.size()) return *stored;
  }
  return std::make_shared<UploadedFile>(input, link_);
}

absl::Status JobFiles::CheckUnchanged() const {
  const absl::MutexLock lock(&mutex_);
  for (const auto& [file, handle] : opened_in_place_) {
    struct stat now = {};
    if (stat(file->in_place().path().c_str(), &now) != 0 || now.st_size != file->size() ||
        Nanoseconds(now.st_mtim) != file->in_place().modified_ns()) {
      return io::BadInput(NameOf(*file), "the file changed while the job was running");
    }
  }
  std::erase_if(opened_in_place_, [](const auto& entry) { return entry.second.expired(); });
  return absl::OkStatus();
}

}  // namespace thaw::daemon
