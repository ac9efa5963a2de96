#include "worker/io/file_kind.h"

#include <array>

#include "proto/status_macros.h"

namespace thaw::io {
namespace {

using namespace std::string_view_literals;

struct Signature {
  std::string_view bytes;
  size_t offset;
  const char* description;
};

constexpr const char* kCryoSparc = "a cryoSPARC or NumPy file; export a STAR file and MRC stacks";
constexpr const char* kPickle = "a Python pickle; use the STAR file that it was made from";
constexpr const char* kTiff = "a TIFF file; convert it to MRC";
constexpr const char* kTrajectory = "a trajectory; save its frames as a multi-model PDB file";
constexpr const char* kUtf16 = "UTF-16 text; save it as UTF-8";

// None of these can begin an MRC file: its first word would be over a million columns.
constexpr std::array kSignatures = {
    Signature{"\x93NUMPY", 0, kCryoSparc},
    Signature{"\x95\x43SDAT", 0, kCryoSparc},
    Signature{"\x80\x02\x63", 0, kPickle},
    Signature{"\x80\x03\x63", 0, kPickle},
    Signature{"\x80\x04\x95", 0, kPickle},
    Signature{"\x80\x05\x95", 0, kPickle},
    Signature{"II*\0"sv, 0, kTiff},
    Signature{"II+\0"sv, 0, kTiff},
    Signature{"MM\0*"sv, 0, kTiff},
    Signature{"CORD", 4, kTrajectory},
    Signature{"\x89HDF", 0, "an HDF5 file; convert it to MRC"},
    Signature{"PK\x03\x04", 0, "a zip archive or a spreadsheet"},
    Signature{"version https://git-lfs", 0, "a Git LFS pointer, not the data; run git lfs pull"},
    // These two could, but only with 1,995 (big-endian) or 65,279 columns.
    Signature{"\0\0\x07\xCB"sv, 0, kTrajectory},
    Signature{"\xFF\xFE", 0, kUtf16},
    Signature{"\xFE\xFF", 0, kUtf16},
};

}  // namespace

absl::Status RefuseForeignFormat(const std::string& name, std::string_view start) {
  if (start.empty()) return BadInput(name, "is empty");
  for (const auto& [bytes, offset, description] : kSignatures) {
    if (start.size() > offset && start.substr(offset).starts_with(bytes)) {
      return BadInput(name, "is ", description);
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<bool> IsBinary(const File& file) {
  THAW_ASSIGN_OR_RETURN(const std::string start, file.ReadStart(1024));
  THAW_RETURN_IF_ERROR(RefuseForeignFormat(file.name(), start));
  return start.find('\0') != std::string::npos;
}

}  // namespace thaw::io
