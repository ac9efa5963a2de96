#include "worker/io/image_file.h"

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "proto/status_macros.h"
#include "worker/io/file_kind.h"
#include "worker/io/gzip.h"
#include "worker/io/limits.h"
#include "worker/io/mrc.h"
#include "worker/io/tiff.h"

namespace thaw::io {
namespace {

class MrcFile final : public ImageFile {
 public:
  MrcFile(FileHandle file, const MrcHeader& header, bool zipped)
      : file_(std::move(file)), header_(header) {
    is_zipped_ = zipped;
    // Programs that do not know the pixel size write 0, 1 or nonsense.
    const double pixel = header.voxel_angstrom[0];
    const bool stated = pixel >= 0.1 && pixel <= 100 && std::abs(pixel - 1) > 1e-4;
    shape_ = {header.columns, header.rows, header.sections, stated ? pixel : 0,
              header.mode != 2 && header.mode != 12};
    if (transposed()) std::swap(shape_.width, shape_.height);
  }

  absl::Status Read(int index, std::span<float> out) const override {
    THAW_RETURN_IF_ERROR(ReadMrcSections(*file_, header_, index, out));
    if (!transposed()) return absl::OkStatus();
    const std::vector<float> stored(out.begin(), out.end());
    for (size_t i = 0; i < out.size(); ++i)
      out[i] = stored[i % shape_.width * shape_.height + i / shape_.width];
    return absl::OkStatus();
  }

 private:
  bool transposed() const { return header_.axes == std::array{1, 0, 2}; }

  const FileHandle file_;
  const MrcHeader header_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<const ImageFile>> OpenImages(const FileHandle& file) {
  THAW_ASSIGN_OR_RETURN(const std::string start, file->ReadStart(1024));
  const bool zipped = StartsLikeGzip(start);
  THAW_ASSIGN_OR_RETURN(const FileKind kind,
                        zipped ? KindOf(file) : KindOfStart(file->name(), start));
  if (kind == FileKind::kTiff) {
    if (zipped) return BadInput(file->name(), "is a gzipped TIFF file; unzip it first");
    return OpenTiff(file);
  }
  const FileHandle plain = zipped ? Unzipping(file) : file;
  const absl::StatusOr<MrcHeader> header = ReadMrcHeader(*plain);
  if (zipped && header.status().message().find("promises") != absl::string_view::npos) {
    return BadInput(file->name(), "unzips to over 4 GiB; unzip it first");
  }
  THAW_RETURN_IF_ERROR(header.status());
  if (std::max(header->columns, header->rows) > kLargestImageSide) {
    return BadInput(file->name(), "its images are over ", kLargestImageSide, " pixels a side");
  }
  return std::make_unique<const MrcFile>(plain, *header, zipped);
}

absl::StatusOr<std::unique_ptr<const ImageFile>> OpenMicrograph(const FileHandle& file) {
  THAW_ASSIGN_OR_RETURN(std::unique_ptr<const ImageFile> images, OpenImages(file));
  const ImageShape& shape = images->shape();
  if (shape.count == 0) return BadInput(file->name(), "holds no image");
  if (shape.count == 1 || !shape.has_integers) return images;
  // Corrected frames are real numbers, or integers that count an electron as tens. Only in raw ones
  // is a pixel often exactly one.
  constexpr int kRareOnes = 50;
  std::vector<float> frame(int64_t{shape.width} * shape.height);
  THAW_RETURN_IF_ERROR(images->Read(shape.count / 2, frame));
  if (kRareOnes * std::ranges::count(frame, 1.0F) < std::ssize(frame) ||
      std::ranges::min(frame) < 0)
    return images;
  return BadInput(file->name(),
                  "its frames are raw electron counts, without gain correction; apply the gain "
                  "reference first");
}

}  // namespace thaw::io
