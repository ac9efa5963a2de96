#include "worker/daemon/lease_link.h"

#include <fcntl.h>
#include <unistd.h>

#include "proto/digest.h"
#include "proto/status_macros.h"

namespace thaw::daemon {

class LeaseLink::RemoteFile : public io::File {
 public:
  RemoteFile(const std::string& name, std::string sha256, int64_t size, const LeaseLink& link)
      : File(name, size, sha256), sha256_(std::move(sha256)), link_(link) {}

  absl::Status ReadAt(int64_t offset, std::span<std::byte> out) const override {
    if (offset < 0 || std::ssize(out) > size() - offset) {
      return io::BadInput(name(), "the file ends early, after ", size(), " bytes");
    }
    const auto fetch = [&](int64_t from, int64_t bytes, const ChunkSink& sink) {
      api::ReadRequest range;
      range.set_lease(link_.lease_);
      range.set_sha256(sha256_);
      range.set_offset(from);
      range.set_size(bytes);
      return link_.Note(link_.connection_.Read(std::move(range), sink));
    };
    return link_.cache_.Read(sha256_, size(), offset, out, fetch);
  }

 private:
  std::string sha256_;
  const LeaseLink& link_;
};

void LeaseLink::Begin(const std::string& lease) {
  lease_ = lease;
  is_broken_ = false;
}

absl::Status LeaseLink::Note(absl::Status status) const {
  if (absl::IsUnavailable(status) || absl::IsAborted(status)) is_broken_ = true;
  return status;
}

absl::StatusOr<api::InputList> LeaseLink::ListInputs() {
  absl::StatusOr<api::InputList> inputs = connection_.ListInputs(lease_);
  THAW_RETURN_IF_ERROR(Note(inputs.status()));
  store_folder_ = inputs->store_folder();
  return inputs;
}

io::FileHandle LeaseLink::Open(const std::string& name, const std::string& sha256,
                               int64_t size) const {
  // On another machine, that path may be anyone's: only this account's own store is trusted.
  const Descriptor folder(open(store_folder_.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
  struct stat info = {};
  if (fstat(folder.get(), &info) == 0 && info.st_uid == geteuid()) {
    const int file = openat(folder.get(), sha256.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    const io::FileHandle stored =
        file < 0 ? nullptr : io::FileFromDescriptor(name, file).value_or(nullptr);
    if (stored != nullptr && stored->size() == size) return stored;
  }
  return std::make_shared<RemoteFile>(name, sha256, size, *this);
}

absl::StatusOr<std::string> LeaseLink::ReadAll(const api::Blob& blob) const {
  if (blob.has_content()) return blob.content();
  THAW_ASSIGN_OR_RETURN(std::string bytes,
                        Open(blob.name(), blob.sha256(), blob.size())->ReadAll());
  absl::Status intact = CheckDownload(blob, Sha256Of(bytes));
  if (intact.ok()) return bytes;
  cache_.Clear();
  return intact;
}

absl::Status LeaseLink::Upload(const std::string& sha256, std::string_view bytes) const {
  api::Upload upload;
  upload.set_lease(lease_);
  upload.set_sha256(sha256);
  upload.set_size(bytes.size());
  return Note(connection_.Upload(
      upload, [&](int64_t offset, const ChunkSink& sink) { return sink(bytes.substr(offset)); }));
}

}  // namespace thaw::daemon
