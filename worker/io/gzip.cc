#include "worker/io/gzip.h"

#include <zlib.h>

#include <algorithm>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "proto/status_macros.h"
#include "worker/io/limits.h"

namespace thaw::io {
namespace {

constexpr int64_t kStepBytes = 1 << 18;

class Inflater {
 public:
  explicit Inflater(FileHandle file) : file_(std::move(file)) {
    inflateInit2(&stream_, 16 + MAX_WBITS);
  }
  Inflater(const Inflater&) = delete;
  Inflater& operator=(const Inflater&) = delete;
  ~Inflater() { inflateEnd(&stream_); }

  int64_t position() const { return position_; }

  void Rewind() {
    inflateReset(&stream_);
    stream_.avail_in = 0;
    consumed_ = position_ = 0;
    code_ = Z_OK;
  }

  // Fills `out`, unless the content ends first.
  absl::Status Read(std::span<std::byte> out) {
    while (!out.empty()) {
      THAW_RETURN_IF_ERROR(Refill());
      if (code_ == Z_STREAM_END) {
        if (stream_.avail_in == 0) break;
        inflateReset(&stream_);  // bgzip and cat join several members.
      }
      const uInt room = std::min<int64_t>(out.size(), kStepBytes);
      stream_.next_out = reinterpret_cast<Bytef*>(out.data());
      stream_.avail_out = room;
      code_ = inflate(&stream_, Z_NO_FLUSH);
      if (code_ != Z_OK && code_ != Z_STREAM_END) {
        return BadInput(file_->name(), "the gzip data are damaged or cut short");
      }
      position_ += room - stream_.avail_out;
      out = out.subspan(room - stream_.avail_out);
    }
    return absl::OkStatus();
  }

  // Stops early at the end of the content.
  absl::Status SkipTo(int64_t target) {
    std::vector<std::byte> skipped;
    for (int64_t before = -1; position_ < target && position_ > before;) {
      before = position_;
      skipped.resize(std::min(kStepBytes, target - position_));
      THAW_RETURN_IF_ERROR(Read(skipped));
    }
    return absl::OkStatus();
  }

  // Up to `limit` further bytes.
  absl::StatusOr<std::string> Take(int64_t limit) {
    const int64_t before = position_;
    std::string bytes(limit, '\0');
    THAW_RETURN_IF_ERROR(Read(std::as_writable_bytes(std::span(bytes))));
    bytes.resize(position_ - before);
    return bytes;
  }

 private:
  absl::Status Refill() {
    if (stream_.avail_in > 0) return absl::OkStatus();
    zipped_.resize(std::min(kStepBytes, file_->size() - consumed_));
    THAW_RETURN_IF_ERROR(file_->ReadAt(consumed_, zipped_));
    consumed_ += zipped_.size();
    stream_.next_in = reinterpret_cast<Bytef*>(zipped_.data());
    stream_.avail_in = zipped_.size();
    return absl::OkStatus();
  }

  const FileHandle file_;
  z_stream stream_{};
  std::vector<std::byte> zipped_;
  int64_t consumed_ = 0;
  int64_t position_ = 0;
  int code_ = Z_OK;
};

class UnzippingFile final : public File {
 public:
  explicit UnzippingFile(const FileHandle& file)
      : File(file->name(), kLargestUnzippedBytes), inflater_(file) {}

  absl::Status ReadAt(int64_t offset, std::span<std::byte> out) const override {
    const std::lock_guard lock(mutex_);
    if (offset < inflater_.position()) inflater_.Rewind();
    THAW_RETURN_IF_ERROR(inflater_.SkipTo(offset));
    THAW_RETURN_IF_ERROR(inflater_.Read(out));
    if (inflater_.position() == offset + std::ssize(out)) return absl::OkStatus();
    return BadInput(name(), "the file is cut short: it unzips to only ", inflater_.position(),
                    " bytes");
  }

 private:
  mutable std::mutex mutex_;
  mutable Inflater inflater_;
};

}  // namespace

absl::StatusOr<FileHandle> Unzipped(const FileHandle& file) {
  THAW_ASSIGN_OR_RETURN(const std::string start, file->ReadStart(3));
  if (!StartsLikeGzip(start)) return file;
  absl::Status too_large = BadInput(file->name(), "unzips to over 4 GiB; unzip it first");
  if (file->size() > kLargestUnzippedBytes) return too_large;
  // Ordinary data take one pass. What swells further is measured before it is given memory.
  constexpr int64_t kOrdinaryRatio = 6;
  Inflater inflater(file);
  std::string plain;
  for (size_t before = -1;
       plain.size() != before &&
       plain.size() < std::min(kOrdinaryRatio * file->size(), kLargestUnzippedBytes / 4);) {
    before = plain.size();
    THAW_ASSIGN_OR_RETURN(const std::string part, inflater.Take(kStepBytes));
    plain += part;
  }
  THAW_RETURN_IF_ERROR(inflater.SkipTo(kLargestUnzippedBytes + 1));
  const int64_t size = inflater.position();
  if (size > kLargestUnzippedBytes) return too_large;
  if (size > std::ssize(plain)) {
    inflater.Rewind();
    THAW_ASSIGN_OR_RETURN(plain, inflater.Take(size));
  }
  return FileFromString(file->name(), std::move(plain));
}

FileHandle Unzipping(const FileHandle& file) { return std::make_shared<UnzippingFile>(file); }

absl::StatusOr<std::string> ReadUnzippedStart(const FileHandle& file, int64_t limit) {
  THAW_ASSIGN_OR_RETURN(std::string start, file->ReadStart(limit));
  if (StartsLikeGzip(start)) return Inflater(file).Take(limit);
  return start;
}

}  // namespace thaw::io
