#pragma once

// Particle stacks, micrographs and movies, as MRC (gzipped or not) or TIFF. Images are read one at
// a time, and the file is never held in memory.

#include <cstdint>
#include <memory>
#include <span>

#include "absl/status/statusor.h"
#include "worker/io/file.h"

namespace thaw::io {

struct ImageShape {
  int width = 0, height = 0, count = 0;
  double pixel_angstrom = 0;  // 0 if the header has none, or has the 1 that stands for none.
  bool has_integers = false;
};

// Thread-safe. A gzipped file is quick only when read in order.
class ImageFile {
 public:
  virtual ~ImageFile() = default;

  const ImageShape& shape() const { return shape_; }
  bool is_zipped() const { return is_zipped_; }

  // Fills width × height values, x fastest, from image number `index` (from 0). Rows come in MRC's
  // order, to which RELION's and cryoSPARC's coordinates refer, so a TIFF's are reversed. Values
  // are not checked.
  virtual absl::Status Read(int index, std::span<float> out) const = 0;

 protected:
  ImageShape shape_;
  bool is_zipped_ = false;
};

// Refuses raw EER by name.
absl::StatusOr<std::unique_ptr<const ImageFile>> OpenImages(const FileHandle& file);

// Also refuses a movie of raw electron counts, which lacks gain correction.
absl::StatusOr<std::unique_ptr<const ImageFile>> OpenMicrograph(const FileHandle& file);

}  // namespace thaw::io
