#include "worker/io/gzip.h"

#include <zlib.h>

#include <string>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "proto/status_macros.h"

namespace thaw::io {

absl::StatusOr<FileHandle> Unzipped(const FileHandle& file) {
  constexpr int64_t kLargestBytes = int64_t{1} << 32;
  constexpr size_t kStepBytes = 1 << 18;
  THAW_ASSIGN_OR_RETURN(const std::string start, file->ReadStart(3));
  if (!StartsLikeGzip(start)) return file;
  absl::Status too_large = BadInput(file->name(), "unzips to over 4 GiB; unzip it first");
  if (file->size() >= kLargestBytes) return too_large;
  THAW_ASSIGN_OR_RETURN(std::string zipped, file->ReadAll());

  z_stream stream{.next_in = reinterpret_cast<Bytef*>(zipped.data()),
                  .avail_in = static_cast<uInt>(zipped.size())};
  if (inflateInit2(&stream, 16 + MAX_WBITS) != Z_OK) return absl::InternalError("zlib failed");
  const absl::Cleanup end = [&stream] { inflateEnd(&stream); };
  std::string plain;
  for (int code = Z_OK; code != Z_STREAM_END || stream.avail_in > 0;) {
    if (code == Z_STREAM_END) inflateReset(&stream);  // bgzip and cat join several members.
    if (std::ssize(plain) >= kLargestBytes) return too_large;
    plain.resize(plain.size() + kStepBytes);
    stream.next_out = reinterpret_cast<Bytef*>(&plain[plain.size() - kStepBytes]);
    stream.avail_out = kStepBytes;
    code = inflate(&stream, Z_NO_FLUSH);
    if (code != Z_OK && code != Z_STREAM_END) {
      return BadInput(file->name(), "the gzip data are damaged or cut short");
    }
    plain.resize(plain.size() - stream.avail_out);
  }
  return FileFromString(file->name(), std::move(plain));
}

}  // namespace thaw::io
