#include "proto/disk.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <memory>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "proto/digest.h"
#include "proto/status_macros.h"

namespace thaw {

namespace fs = std::filesystem;

absl::Status DiskError(const char* action, const fs::path& path) {
  return DiskError(action, path, std::error_code(errno, std::generic_category()));
}

absl::Status DiskError(const char* action, const fs::path& path, std::error_code reason) {
  const bool full = reason.value() == ENOSPC || reason.value() == EDQUOT;
  return {full ? absl::StatusCode::kResourceExhausted : absl::StatusCode::kInternal,
          absl::StrCat("cannot ", action, " ", path.string(), ": ", reason.message())};
}

Descriptor::~Descriptor() {
  if (number_ >= 0) close(number_);
}

absl::StatusOr<PendingFile> PendingFile::Create(const fs::path& folder, int mode) {
  fs::path path = folder / (".pending-" + RandomToken());
  Descriptor descriptor(open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode));
  if (descriptor.get() < 0) return DiskError("write in", folder);
  return PendingFile(std::move(descriptor), std::move(path));
}

PendingFile::~PendingFile() {
  if (descriptor_.get() >= 0) unlink(path_.c_str());
}

bool Descriptor::Write(std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t written = write(number_, bytes.data(), bytes.size());
    if (written < 0) return false;
    bytes.remove_prefix(written);
  }
  return true;
}

absl::Status PendingFile::Append(std::string_view bytes) {
  return descriptor_.Write(bytes) ? absl::OkStatus() : DiskError("write in", path_.parent_path());
}

absl::Status PendingFile::Commit(const fs::path& path) {
  if (fdatasync(descriptor_.get()) != 0 || rename(path_.c_str(), path.c_str()) != 0) {
    return DiskError("write", path);
  }
  descriptor_ = Descriptor();
  return absl::OkStatus();
}

absl::Status WriteWholeFile(const fs::path& path, std::string_view bytes, int mode) {
  THAW_ASSIGN_OR_RETURN(PendingFile file, PendingFile::Create(path.parent_path(), mode));
  THAW_RETURN_IF_ERROR(file.Append(bytes));
  return file.Commit(path);
}

absl::Status ReadInChunks(const fs::path& path, const ChunkSink& sink, int64_t offset,
                          int64_t size) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (file.get() < 0) return DiskError("read", path);
  const auto buffer = std::make_unique_for_overwrite<char[]>(kChunkBytes);
  if (offset > 0 && lseek(file.get(), offset, SEEK_SET) < 0) return DiskError("read", path);
  while (const ssize_t count = read(file.get(), buffer.get(), std::min(size, kChunkBytes))) {
    if (count < 0) return DiskError("read", path);
    THAW_RETURN_IF_ERROR(sink(std::string_view(buffer.get(), count)));
    size -= count;
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> ReadWholeFile(const fs::path& path) {
  std::string bytes;
  THAW_RETURN_IF_ERROR(ReadInChunks(path, [&](std::string_view chunk) {
    bytes += chunk;
    return absl::OkStatus();
  }));
  return bytes;
}

absl::StatusOr<std::string> Sha256OfFile(const fs::path& path) {
  Sha256 digest;
  THAW_RETURN_IF_ERROR(ReadInChunks(path, [&](std::string_view chunk) {
    digest.Add(chunk);
    return absl::OkStatus();
  }));
  return digest.Finish();
}

bool IsPresent(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(path, ignored));
}

bool IsWithin(const fs::path& path, const fs::path& folder) {
  const fs::path relative = path.lexically_normal().lexically_relative(folder.lexically_normal());
  return !relative.empty() && *relative.begin() != "..";
}

absl::StatusOr<fs::path> MakePrivateFolder() {
  constexpr size_t kLongestPath = 96;
  std::error_code ignored;
  // $TMPDIR may be gone, or too long.
  for (const fs::path& parent : {fs::temp_directory_path(ignored), fs::path("/tmp")}) {
    std::string folder = parent / "thaw-XXXXXX";
    if (parent.is_absolute() && folder.size() <= kLongestPath && mkdtemp(folder.data())) {
      return folder;
    }
  }
  return DiskError("create a folder in", "/tmp");
}

absl::Status MakeFolders(const fs::path& path) {
  std::error_code error;
  fs::create_directories(path, error);
  return error ? DiskError("create the folder", path, error) : absl::OkStatus();
}

absl::Status MakeEmptyFolder(const fs::path& path) {
  std::error_code error;
  fs::remove_all(path, error);
  return error ? DiskError("clear", path, error) : MakeFolders(path);
}

void SyncFolder(const fs::path& path) {
  const Descriptor folder(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  fsync(folder.get());
}

absl::StatusOr<Descriptor> LockFile(const fs::path& path, absl::Duration patience) {
  Descriptor file(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
  if (file.get() < 0) return DiskError("write", path);
  const absl::Time deadline = absl::Now() + patience;
  while (flock(file.get(), LOCK_EX | LOCK_NB) != 0) {
    if (errno != EWOULDBLOCK) return DiskError("lock", path);
    if (absl::Now() >= deadline) return absl::UnavailableError(path.string() + " is locked");
    absl::SleepFor(absl::Milliseconds(10));  // flock has no timeout.
  }
  return file;
}

}  // namespace thaw
