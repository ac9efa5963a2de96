#pragma once

// MRC2014 and its older relatives. Neither the suffix, the MAP word, the machine stamp nor the
// header's statistics are needed, since real programs leave them out or get them wrong.

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/io/file.h"
#include "worker/physics/volume.h"

namespace thaw::io {

struct MrcHeader {
  int columns = 0, rows = 0, sections = 0;  // Columns run fastest.
  int mode = 2;
  bool big_endian = false;
  bool unsigned_bytes = false;
  int64_t data_offset = 0;
  std::array<int, 3> axes{0, 1, 2};        // Which of x, y, z the columns, rows, sections follow.
  std::array<double, 3> voxel_angstrom{};  // Along x, y, z, as stated: often 0, 1 or nonsense.
  bool right_angles = true;
  // Of the first voxel, along x, y, z: the origin, or else the starting indices. Often 0.
  std::array<double, 3> origin_angstrom{};
};

// Also checks that the file holds all the data that the header promises.
absl::StatusOr<MrcHeader> ReadMrcHeader(const File& file);

// Reads whole sections, from number `first` (from 0) until `out` is full. Values are not checked.
absl::Status ReadMrcSections(const File& file, const MrcHeader& header, int64_t first,
                             std::span<float> out);

// A map, gzipped or not, with x fastest and finite values. A non-cubic one is padded about its
// centre with its solvent level, and unequal voxels are resampled at their shortest side. The voxel
// size is 0 if the header has none.
absl::StatusOr<Volume> ReadMrcMap(const FileHandle& file);

// The same, with the place of the cube's first voxel in the frame of a model fitted to it.
struct PlacedMap {
  Volume volume;
  std::array<double, 3> origin_angstrom{};
};
absl::StatusOr<PlacedMap> ReadPlacedMap(const FileHandle& file);

// The median over the six faces of a box of size[0] × size[1] × size[2] values, the first fastest.
float SolventLevel(std::span<const float> values, const std::array<int, 3>& size);

// The bytes of a file, in float32 unless it says otherwise.
std::string EncodeMrcMap(const Volume& volume, const std::array<double, 3>& origin_angstrom = {});
std::string EncodeMrcImage(std::span<const float> image, int width, int height,
                           double pixel_angstrom);
std::string EncodeMrcStack(std::span<const float> images, int box_pixels, double pixel_angstrom,
                           bool float16 = false);

// Replaces the text labels in the bytes of a file: at most ten, of 80 characters.
void SetMrcLabels(std::span<const std::string> labels, std::string& bytes);
// None if it is not an MRC file.
absl::StatusOr<std::vector<std::string>> ReadMrcLabels(const FileHandle& file);

}  // namespace thaw::io
