#include "worker/io/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstring>

#include "proto/status_macros.h"

namespace thaw::io {
namespace {

absl::Status CutShort(const File& file, int64_t needed_bytes) {
  return BadInput(file.name(), "the file is cut short: it ends before byte ", needed_bytes);
}

std::string IdentityOf(const struct stat& info) {
  return absl::StrCat(info.st_dev, " ", info.st_ino, " ", info.st_size, " ", info.st_mtim.tv_sec,
                      ".", info.st_mtim.tv_nsec, " ", info.st_ctim.tv_sec, ".",
                      info.st_ctim.tv_nsec);
}

std::string NewIdentity() {
  static std::atomic<int64_t> count;
  return absl::StrCat("memory ", ++count);
}

class DescriptorFile final : public File {
 public:
  DescriptorFile(std::string name, const struct stat& info, int descriptor)
      : File(std::move(name), info.st_size, IdentityOf(info)), descriptor_(descriptor) {}
  DescriptorFile(const DescriptorFile&) = delete;
  DescriptorFile& operator=(const DescriptorFile&) = delete;
  ~DescriptorFile() override { close(descriptor_); }

  absl::Status ReadAt(int64_t offset, std::span<std::byte> out) const override {
    while (!out.empty()) {
      const ssize_t count = pread(descriptor_, out.data(), out.size(), offset);
      if (count < 0 && errno == EINTR) continue;
      if (count < 0) return absl::DataLossError(absl::StrCat(name(), ": ", std::strerror(errno)));
      if (count == 0) return CutShort(*this, offset + out.size());
      offset += count;
      out = out.subspan(count);
    }
    return absl::OkStatus();
  }

 private:
  int descriptor_;
};

class StringFile final : public File {
 public:
  StringFile(std::string name, std::string bytes)
      : File(std::move(name), bytes.size(), NewIdentity()), bytes_(std::move(bytes)) {}

  absl::Status ReadAt(int64_t offset, std::span<std::byte> out) const override {
    const int64_t end = offset + std::ssize(out);
    if (offset < 0 || end > size()) return CutShort(*this, end);
    std::ranges::copy(std::as_bytes(std::span(bytes_)).subspan(offset, out.size()), out.begin());
    return absl::OkStatus();
  }

 private:
  std::string bytes_;
};

}  // namespace

absl::StatusOr<std::string> File::ReadStart(int64_t limit) const {
  std::string bytes(std::min(limit, size_), '\0');
  THAW_RETURN_IF_ERROR(ReadAt(0, std::as_writable_bytes(std::span(bytes))));
  return bytes;
}

absl::StatusOr<FileHandle> FileFromDescriptor(std::string name, int descriptor) {
  struct stat info{};
  if (fstat(descriptor, &info) != 0 || !S_ISREG(info.st_mode)) {
    close(descriptor);
    return BadInput(name, S_ISDIR(info.st_mode) ? "is a folder, not a file" : "is not a file");
  }
  return std::make_shared<DescriptorFile>(std::move(name), info, descriptor);
}

FileHandle FileFromString(std::string name, std::string bytes) {
  return std::make_shared<StringFile>(std::move(name), std::move(bytes));
}

absl::StatusOr<FileHandle> OpenFile(const std::string& path) {
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) return absl::ErrnoToStatus(errno, path);
  return FileFromDescriptor(path, descriptor);
}

}  // namespace thaw::io
