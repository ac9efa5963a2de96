#include "server/store/blob_store.h"

#include <fcntl.h>
#include <unistd.h>

#include "absl/strings/str_cat.h"
#include "proto/digest.h"
#include "proto/status_macros.h"

namespace thaw::server {
namespace {

namespace fs = std::filesystem;

constexpr char kIncoming[] = "incoming";

}  // namespace

absl::StatusOr<BlobStore> BlobStore::Open(const fs::path& folder) {
  THAW_RETURN_IF_ERROR(MakeEmptyFolder(folder / kIncoming));
  std::error_code error;
  BlobStore store(fs::canonical(folder, error));
  if (error) return DiskError("open", folder, error);
  return store;
}

absl::StatusOr<fs::path> BlobStore::PathOf(const std::string& sha256) const {
  if (IsSha256(sha256)) return folder_ / sha256;
  return absl::InvalidArgumentError("a SHA-256 digest has 64 lower-case hexadecimal digits");
}

absl::StatusOr<int64_t> BlobStore::Size(const std::string& sha256) const {
  THAW_ASSIGN_OR_RETURN(const fs::path path, PathOf(sha256));
  std::error_code error;
  const int64_t size = fs::file_size(path, error);
  if (error) return absl::NotFoundError("the server holds no blob " + sha256);
  return size;
}

absl::Status BlobStore::Put(const std::string& sha256,
                            const std::function<absl::Status(const ChunkSink&)>& produce) const {
  THAW_ASSIGN_OR_RETURN(const fs::path path, PathOf(sha256));
  THAW_ASSIGN_OR_RETURN(PendingFile file, PendingFile::Create(folder_ / kIncoming));
  Sha256 digest;
  THAW_RETURN_IF_ERROR(produce([&](std::string_view chunk) {
    digest.Add(chunk);
    return file.Append(chunk);
  }));
  if (digest.Finish() != sha256) return absl::DataLossError("the bytes do not match their digest");
  THAW_RETURN_IF_ERROR(file.Commit(path));
  SyncFolder(folder_);
  return absl::OkStatus();
}

absl::StatusOr<std::string> BlobStore::Read(const std::string& sha256, int64_t offset,
                                            int64_t size) const {
  if (offset < 0 || size < 0 || size > kChunkBytes) {
    return absl::InvalidArgumentError(absl::StrCat("a read takes at most ", kChunkBytes, " bytes"));
  }
  THAW_ASSIGN_OR_RETURN(const fs::path path, PathOf(sha256));
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (file.get() < 0) return DiskError("read", path);
  std::string bytes(size, 0);
  const ssize_t count = pread(file.get(), bytes.data(), size, offset);
  if (count < 0) return DiskError("read", path);
  if (count < size) return absl::OutOfRangeError("the read passes the end of blob " + sha256);
  return bytes;
}

}  // namespace thaw::server
