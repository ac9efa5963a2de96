#include "server/store/blob_store.h"

#include <fcntl.h>
#include <unistd.h>

#include <future>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "proto/digest.h"
#include "proto/status_macros.h"

namespace thaw::server {
namespace {

namespace fs = std::filesystem;

constexpr char kTrash[] = ".trash";  // No account's name starts with a dot.
// The disk is set to work after this much, so that little is left for the final flush.
constexpr int64_t kWriteBackBytes = 16 << 20;

fs::path PartOf(const fs::path& path) { return path.string() + ".part"; }

absl::Status Receive(const fs::path& path, int64_t size, int64_t offset, bool flush,
                     const std::function<absl::Status(const ChunkSink&)>& produce) {
  const fs::path part = PartOf(path);
  const Descriptor file(open(part.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666));
  if (file.get() < 0 || ftruncate(file.get(), offset) != 0) return DiskError("write", part);
  Sha256 digest;
  THAW_RETURN_IF_ERROR(ReadInChunks(part, [&](std::string_view chunk) {
    digest.Add(chunk);
    return absl::OkStatus();
  }));
  int64_t written_back = offset;
  std::string held;
  const auto write_held = [&](int64_t end) {
    if (!file.Write(held)) return DiskError("write in", path.parent_path());
    if (flush && end - written_back >= kWriteBackBytes) {
      sync_file_range(file.get(), written_back, end - written_back, SYNC_FILE_RANGE_WRITE);
      written_back = end;
    }
    return absl::OkStatus();
  };
  // A chunk is written while the next is decrypted and hashed, which takes about as long.
  std::future<absl::Status> writing;
  const auto await_write = [&] { return writing.valid() ? writing.get() : absl::OkStatus(); };
  absl::Status received = produce([&](std::string_view chunk) {
    offset += chunk.size();
    if (offset > size) return absl::DataLossError("there are more bytes than were announced");
    digest.Add(chunk);
    THAW_RETURN_IF_ERROR(await_write());
    held = chunk;
    writing = std::async(std::launch::async, write_held, offset);
    return absl::OkStatus();
  });
  received.Update(await_write());
  if (absl::IsDataLoss(received) || absl::IsResourceExhausted(received)) unlink(part.c_str());
  THAW_RETURN_IF_ERROR(received);
  if (offset < size) return absl::OutOfRangeError("the upload has stopped short of its size");
  if (digest.Finish() != path.filename()) {
    unlink(part.c_str());
    return absl::DataLossError("the bytes do not match their digest");
  }
  if ((flush && fdatasync(file.get()) != 0) || rename(part.c_str(), path.c_str()) != 0) {
    absl::Status failure = DiskError("write", path);
    unlink(part.c_str());  // A second flush would succeed without writing what the first has lost.
    return failure;
  }
  if (flush) SyncFolder(path.parent_path());
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::unique_ptr<BlobStore>> BlobStore::Open(const fs::path& folder,
                                                           bool is_temporary) {
  THAW_RETURN_IF_ERROR(MakeEmptyFolder(folder / kTrash));
  std::error_code error;
  std::unique_ptr<BlobStore> store(new BlobStore(fs::canonical(folder, error), is_temporary));
  if (error) return DiskError("open", folder, error);
  return store;
}

absl::StatusOr<fs::path> BlobStore::PathOf(const BlobId& blob) const {
  if (IsSha256(blob.sha256)) return FolderOf(blob.owner) / blob.sha256;
  return absl::InvalidArgumentError("a SHA-256 digest has 64 lower-case hexadecimal digits");
}

absl::StatusOr<int64_t> BlobStore::Size(const BlobId& blob) const {
  THAW_ASSIGN_OR_RETURN(const fs::path path, PathOf(blob));
  std::error_code error;
  const int64_t size = fs::file_size(path, error);
  if (error) return absl::NotFoundError("the server holds no blob " + blob.sha256);
  return size;
}

int64_t BlobStore::Received(const BlobId& blob) const {
  const absl::StatusOr<fs::path> path = PathOf(blob);
  std::error_code error;
  const int64_t size = path.ok() ? fs::file_size(PartOf(*path), error) : 0;
  return error ? 0 : size;
}

int64_t BlobStore::FreeBytes() const {
  std::error_code error;
  const fs::space_info space = fs::space(folder_, error);
  // Some file systems do not say.
  return error || space.capacity == 0 ? INT64_MAX : std::min<uintmax_t>(space.available, INT64_MAX);
}

absl::Status BlobStore::Put(const BlobId& blob, int64_t size, int64_t offset,
                            const std::function<absl::Status(const ChunkSink&)>& produce) {
  THAW_ASSIGN_OR_RETURN(const fs::path path, PathOf(blob));
  {
    const absl::MutexLock lock(&mutex_);
    if (!being_written_.insert(path).second) {
      return absl::UnavailableError("another upload of these bytes is under way");
    }
  }
  const absl::Cleanup release = [&] {
    const absl::MutexLock lock(&mutex_);
    being_written_.erase(path);
  };
  if (Has(blob)) return absl::OkStatus();
  if (offset < 0 || offset > Received(blob)) {
    return absl::UnavailableError("the upload cannot go on from that offset");
  }
  if (!IsPresent(path.parent_path())) {
    THAW_RETURN_IF_ERROR(MakeFolders(path.parent_path()));
    if (!is_temporary_) SyncFolder(folder_);
  }
  return Receive(path, size, offset, /*flush=*/!is_temporary_, produce);
}

absl::Status BlobStore::Read(const BlobId& blob, int64_t offset, int64_t size,
                             const ChunkSink& sink) const {
  THAW_ASSIGN_OR_RETURN(const int64_t whole, Size(blob));
  if (offset < 0 || size < 0 || size > whole - offset) {
    return absl::OutOfRangeError("the read passes an end of blob " + blob.sha256);
  }
  return ReadInChunks(*PathOf(blob), sink, offset, size);
}

absl::StatusOr<std::string> BlobStore::ReadAll(const BlobId& blob) const {
  THAW_ASSIGN_OR_RETURN(const fs::path path, PathOf(blob));
  return ReadWholeFile(path);
}

void BlobStore::Discard(const BlobId& blob) const {
  const absl::StatusOr<fs::path> path = PathOf(blob);
  if (!path.ok()) return;
  for (const fs::path& file : {*path, PartOf(*path)}) {
    // Even a rename can need room.
    if (rename(file.c_str(), (folder_ / kTrash / RandomToken()).c_str()) != 0) unlink(file.c_str());
  }
}

void BlobStore::EmptyTrash() const {
  std::error_code error;
  for (fs::directory_iterator file(folder_ / kTrash, error), end; file != end;
       file.increment(error)) {
    unlink(file->path().c_str());
  }
}

absl::Status BlobStore::CopyTo(const fs::path& folder) const {
  std::error_code error;
  for (fs::recursive_directory_iterator file(folder_, error), end; file != end;
       file.increment(error)) {
    if (!IsSha256(file->path().filename().native()) || file.depth() != 1) continue;
    const fs::path copy = folder / file->path().lexically_relative(folder_);
    THAW_RETURN_IF_ERROR(MakeFolders(copy.parent_path()));
    if (link(file->path().c_str(), copy.c_str()) == 0) continue;
    if (!fs::copy_file(file->path(), copy, error)) return DiskError("write", copy, error);
  }
  return error ? DiskError("read", folder_, error) : absl::OkStatus();
}

}  // namespace thaw::server
