#include "worker/io/file_kind.h"

#include <array>

#include "proto/status_macros.h"
#include "worker/io/gzip.h"

namespace thaw::io {
namespace {

using namespace std::string_view_literals;

template <typename Meaning>
struct Signature {
  std::string_view bytes;
  Meaning meaning;
};

constexpr const char* kUtf16 = "UTF-16 text; save it as UTF-8";

// An MRC file that began with one of these would have over 65,000 columns or rows, except for a
// big-endian one with 1,993 or 1,995 columns.
constexpr auto kForeign = std::to_array<Signature<const char*>>({
    {"\x89HDF", "an HDF5 file; convert it to MRC"},
    {"PK\x03\x04", "a zip archive, such as .npz, .xlsx or a PyTorch checkpoint"},
    {"\x89PNG", "a PNG picture"},
    {"%PDF", "a PDF document"},
    {"BZh9", "compressed with bzip2; unpack it first"},
    {"version https://git-lfs", "a Git LFS pointer, not the data; run git lfs pull"},
    {"\0\0\x07\xC9"sv, "a TRR trajectory; convert it to XTC or DCD"},
    {"CDF\x02", "an AMBER NetCDF trajectory; convert it to XTC or DCD"},
    {"\xFF\xFE", kUtf16},
    {"\xFE\xFF", kUtf16},
});

constexpr auto kKnown = std::to_array<Signature<FileKind>>({
    {"\x95\x43SDAT", FileKind::kCryosparc},
    {"II*\0"sv, FileKind::kTiff},
    {"II+\0"sv, FileKind::kTiff},
    {"MM\0*"sv, FileKind::kTiff},
    {"MM\0+"sv, FileKind::kTiff},
    {"T\0\0\0CORD"sv, FileKind::kDcd},
    {"\0\0\0TCORD"sv, FileKind::kDcd},
    {"T\0\0\0\0\0\0\0CORD"sv, FileKind::kDcd},
    {"\0\0\0\0\0\0\0TCORD"sv, FileKind::kDcd},
    {"\0\0\x07\xCB"sv, FileKind::kXtc},
});

// An MRC file of 640, 896, 1152 or 1408 columns starts with the same two bytes, and then a zero.
bool StartsLikePickle(std::string_view start) {
  return start.size() > 2 && start[0] == '\x80' && start[1] >= 2 && start[1] <= 5 && start[2] != 0;
}

}  // namespace

absl::StatusOr<FileKind> KindOfStart(const std::string& name, std::string_view start) {
  if (start.empty()) return BadInput(name, "is empty");
  for (const auto& signature : kForeign) {
    if (start.starts_with(signature.bytes)) return BadInput(name, "is ", signature.meaning);
  }
  for (const auto& signature : kKnown) {
    if (start.starts_with(signature.bytes)) return signature.meaning;
  }
  if (start.starts_with("\x93NUMPY")) {
    return start.substr(0, 32).find("[(") == start.npos ? FileKind::kNumpy : FileKind::kCryosparc;
  }
  if (StartsLikePickle(start)) return FileKind::kPickle;
  if (start.find('\0') != start.npos) return FileKind::kMrc;
  if (start.find("metafile:") != start.npos && start.find("results:") != start.npos) {
    return BadInput(name, "is a cryoSPARC .csg file; give the .cs files that it names as metafile");
  }
  return FileKind::kText;
}

absl::StatusOr<FileKind> KindOf(const FileHandle& file) {
  THAW_ASSIGN_OR_RETURN(const std::string start, ReadUnzippedStart(file, 1024));
  return KindOfStart(file->name(), start);
}

absl::Status WrongKind(const std::string& name, FileKind kind, const std::string& wanted) {
  constexpr std::array kNames = {"text",
                                 "an MRC or other binary file",
                                 "a TIFF file",
                                 "a NumPy array",
                                 "a cryoSPARC table",
                                 "a Python pickle",
                                 "a DCD trajectory",
                                 "an XTC trajectory"};
  return BadInput(name, "is ", kNames[static_cast<int>(kind)], ", not ", wanted);
}

}  // namespace thaw::io
