#include "worker/io/mrc.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>
#include <optional>
#include <vector>

#include "proto/status_macros.h"
#include "worker/io/file_kind.h"
#include "worker/io/gzip.h"
#include "worker/io/numbers.h"

namespace thaw::io {
namespace {

constexpr int kHeaderBytes = 1024;
constexpr int kLargestMapSize = 1024;
constexpr double kMostVoxelRatio = 4;  // Beyond it, a faulty header is likelier than such a grid.
constexpr int kMostMrcLabels = 10;
constexpr int kLabelBytes = 80;

// Positions in the header, in four-byte words.
enum Word {
  kSize = 0,
  kMode = 3,
  kStart = 4,
  kSampling = 7,
  kCellLengths = 10,
  kCellAngles = 13,
  kAxes = 16,
  kMinimum = 19,
  kMaximum = 20,
  kMean = 21,
  kSpaceGroup = 22,
  kExtendedBytes = 23,
  kVersion = 27,
  kImodStamp = 38,
  kImodFlags = 39,
  kOrigin = 49,
  kMapWord = 52,
  kMachineStamp = 53,
  kDeviation = 54,
  kLabelCount = 55,
  kLabels = 56,
};

// 0 for a mode that is not read.
int BytesPerValue(int mode) {
  if (mode == 1 || mode == 6 || mode == 12) return 2;
  return mode == 0 ? 1 : mode == 2 ? 4 : 0;
}

// In floating point, since a damaged header's product overflows any integer.
double NeededBytes(const MrcHeader& header) {
  return header.data_offset +
         1.0 * header.columns * header.rows * header.sections * BytesPerValue(header.mode);
}

std::optional<MrcHeader> Decode(const std::string& bytes, bool big_endian) {
  const auto integer = [&](int word) { return Load<int32_t>(&bytes[4 * word], big_endian); };
  const auto real = [&](int word) { return Load<float>(&bytes[4 * word], big_endian); };
  MrcHeader header{.columns = integer(kSize),
                   .rows = integer(kSize + 1),
                   .sections = integer(kSize + 2),
                   .mode = integer(kMode),
                   .big_endian = big_endian,
                   .data_offset = int64_t{kHeaderBytes} + integer(kExtendedBytes)};
  if (std::min(header.columns, header.rows) < 1 || header.sections < 0 ||
      std::max(header.columns, header.rows) > 1 << 20 || header.mode < 0 || header.mode > 101 ||
      header.data_offset < kHeaderBytes) {
    return std::nullopt;
  }
  // Bytes are signed by the standard, but IMOD and older programs write unsigned ones.
  header.unsigned_bytes = integer(kImodStamp) == 1146047817
                              ? (integer(kImodFlags) & 1) == 0
                              : real(kMinimum) >= 0 && real(kMaximum) > 127;
  const std::array axes = {integer(kAxes), integer(kAxes + 1), integer(kAxes + 2)};
  const bool axes_stated = std::ranges::is_permutation(axes, std::array{1, 2, 3});
  for (int i = 0; i < 3; ++i) {
    if (axes_stated) header.axes[i] = axes[i] - 1;
    const double voxel = static_cast<double>(real(kCellLengths + i)) / integer(kSampling + i);
    header.voxel_angstrom[i] = std::isfinite(voxel) && voxel > 0 ? voxel : 0;
    const float angle = real(kCellAngles + i);
    if (angle > 0 && std::abs(angle - 90) > 0.01) header.right_angles = false;
    header.origin_angstrom[i] = std::abs(real(kOrigin + i)) < 1e6 ? real(kOrigin + i) : 0;
  }
  if (header.origin_angstrom == std::array<double, 3>{}) {
    for (int i = 0; i < 3; ++i) {
      header.origin_angstrom[header.axes[i]] =
          integer(kStart + i) * header.voxel_angstrom[header.axes[i]];
    }
  }
  return header;
}

absl::Status CheckIsMap(const File& file, const MrcHeader& header) {
  const auto [smallest, largest] = std::minmax({header.columns, header.rows, header.sections});
  if (smallest < 2 || largest > kLargestMapSize) {
    return BadInput(file.name(), "holds ", header.columns, " x ", header.rows, " x ",
                    header.sections, " values, but a map has 2 to ", kLargestMapSize, " a side");
  }
  const auto [x, y, z] = header.voxel_angstrom;
  const auto [shortest, longest] = std::minmax({x, y, z});
  if (!header.right_angles || longest > kMostVoxelRatio * shortest) {
    return BadInput(file.name(), "its voxels are far from cubes (", x, " x ", y, " x ", z, " A",
                    header.right_angles ? "" : ", not at right angles",
                    "); resample it on a cubic grid");
  }
  return absl::OkStatus();
}

// Samples one axis `ratio` times as finely, from its first value on, with Lanczos's kernel.
void Refine(int axis, double ratio, int length, std::array<int, 3>& size,
            std::vector<float>& values) {
  constexpr int kLobes = 3;
  const auto sinc = [](double x) {
    return std::abs(x) < 1e-9 ? 1 : std::sin(std::numbers::pi * x) / (std::numbers::pi * x);
  };
  const int64_t run = axis == 0 ? 1 : axis == 1 ? size[0] : size[0] * size[1];
  const int64_t lines = values.size() / run / size[axis];
  std::vector<float> finer(lines * length * run);
  for (int i = 0; i < length; ++i) {
    const int first = static_cast<int>(i / ratio) + 1 - kLobes;
    std::array<double, 2 * kLobes> weights{};
    double total = 0;
    for (int tap = 0; tap < 2 * kLobes; ++tap) {
      const double offset = first + tap - i / ratio;
      weights[tap] = sinc(offset) * sinc(offset / kLobes);
      total += weights[tap];
    }
    for (int64_t line = 0; line < lines; ++line) {
      for (int tap = 0; tap < 2 * kLobes; ++tap) {
        const float weight = weights[tap] / total;
        const float* from =
            &values[(line * size[axis] + std::clamp(first + tap, 0, size[axis] - 1)) * run];
        for (int64_t j = 0; j < run; ++j) finer[(line * length + i) * run + j] += weight * from[j];
      }
    }
  }
  size[axis] = length;
  values = std::move(finer);
}

// Returns the side of the cubes.
absl::StatusOr<double> MakeVoxelsCubes(const File& file, const MrcHeader& header,
                                       std::array<int, 3>& size, std::vector<float>& values) {
  const auto [shortest, longest] = std::ranges::minmax(header.voxel_angstrom);
  if (longest <= 1.001 * shortest) return header.voxel_angstrom[0];
  for (int axis = 0; axis < 3; ++axis) {
    const double ratio = header.voxel_angstrom[header.axes[axis]] / shortest;
    const int length = std::lround(size[axis] * ratio);
    if (length > kLargestMapSize) {
      return BadInput(file.name(), "has unequal voxels, and would have over ", kLargestMapSize,
                      " cubic ones a side");
    }
    if (ratio > 1) Refine(axis, ratio, length, size, values);
  }
  return shortest;
}

std::string Encode(std::span<const float> values, std::array<int, 2> sides, double voxel_angstrom,
                   bool stack, bool float16 = false,
                   const std::array<double, 3>& origin_angstrom = {}) {
  std::array<int32_t, kHeaderBytes / 4> words{};
  const auto set_real = [&](int word, double value) {
    words[word] = std::bit_cast<int32_t>(static_cast<float>(value));
  };
  for (int i = 0; i < 3; ++i) {
    words[kSize + i] = i < 2 ? sides[i] : values.size() / sides[0] / sides[1];
    words[kSampling + i] = i == 2 && stack ? 1 : words[kSize + i];
    set_real(kCellLengths + i, words[kSampling + i] * voxel_angstrom);
    set_real(kCellAngles + i, 90);
    words[kAxes + i] = i + 1;
    set_real(kOrigin + i, origin_angstrom[i]);
  }
  words[kMode] = float16 ? 12 : 2;
  words[kSpaceGroup] = stack ? 0 : 1;
  words[kVersion] = 20140;
  words[kMapWord] = Load<int32_t>("MAP ", /*big_endian=*/false);
  words[kMachineStamp] = 0x4444;
  if (!values.empty()) {
    // About the first value, so that a large mean does not swamp the variance.
    const float first = values[0];
    float least = first, most = first;
    double sum = 0, squares = 0;
#pragma omp simd reduction(min : least) reduction(max : most) reduction(+ : sum, squares)
    for (size_t i = 0; i < values.size(); ++i) {
      const double excess = values[i] - first;
      least = values[i] < least ? values[i] : least;
      most = values[i] > most ? values[i] : most;
      sum += excess;
      squares += excess * excess;
    }
    const double mean = sum / values.size();
    set_real(kMinimum, float16 ? static_cast<float>(Half::Of(least)) : least);
    set_real(kMaximum, float16 ? static_cast<float>(Half::Of(most)) : most);
    set_real(kMean, first + mean);
    set_real(kDeviation, std::sqrt(std::max(0.0, squares / values.size() - mean * mean)));
  }
  std::string bytes;
  AppendBytes<int32_t>(words, bytes);
  if (float16) {
    std::vector<Half> halves(values.size());
#pragma omp simd
    for (size_t i = 0; i < values.size(); ++i) halves[i].bits = Half::Of(values[i]).bits;
    AppendBytes<Half>(halves, bytes);
  } else {
    AppendBytes(values, bytes);
  }
  return bytes;
}

}  // namespace

absl::StatusOr<MrcHeader> ReadMrcHeader(const File& file) {
  THAW_ASSIGN_OR_RETURN(const std::string bytes, file.ReadStart(kHeaderBytes));
  THAW_ASSIGN_OR_RETURN(const FileKind kind, KindOfStart(file.name(), bytes));
  if (kind != FileKind::kMrc && kind != FileKind::kText)
    return WrongKind(file.name(), kind, "an MRC file");
  if (bytes.size() < kHeaderBytes) {
    return BadInput(file.name(), "is cut short or not an MRC file: it has only ", bytes.size(),
                    " bytes");
  }
  std::optional<MrcHeader> header = Decode(bytes, /*big_endian=*/false);
  const std::optional<MrcHeader> swapped = Decode(bytes, /*big_endian=*/true);
  // Only mode 0 reads the same in both orders. The wrong one then asks for absurdly many bytes.
  if (!header || (swapped && NeededBytes(*swapped) < NeededBytes(*header))) header = swapped;
  if (!header) return BadInput(file.name(), "is damaged, or is binary but not an MRC file");
  if (header->mode == 101) {
    return BadInput(file.name(),
                    "holds raw 4-bit frames (MRC mode 101), which lack gain correction");
  }
  if (BytesPerValue(header->mode) == 0) {
    return BadInput(file.name(), "MRC mode ", header->mode, " is not read; use 0, 1, 2, 6 or 12");
  }
  if (NeededBytes(*header) > file.size()) {
    const int64_t whole = std::max<int64_t>(0, file.size() - header->data_offset) /
                          BytesPerValue(header->mode) / header->columns / header->rows;
    return BadInput(file.name(), "the file is cut short: its header promises ", header->sections,
                    " images of ", header->columns, " x ", header->rows, ", but it holds ", whole);
  }
  return *header;
}

absl::Status ReadMrcSections(const File& file, const MrcHeader& header, int64_t first,
                             std::span<float> out) {
  const int64_t width = BytesPerValue(header.mode);
  const int64_t offset = header.data_offset + first * header.columns * header.rows * width;
  const bool big = header.big_endian;
  if (header.mode == 2 && !big) return file.ReadAt(offset, std::as_writable_bytes(out));

  std::vector<char> stored(out.size() * width);
  THAW_RETURN_IF_ERROR(file.ReadAt(offset, std::as_writable_bytes(std::span(stored))));
  if (header.mode == 0 && header.unsigned_bytes) LoadAll<uint8_t>(stored.data(), big, out);
  if (header.mode == 0 && !header.unsigned_bytes) LoadAll<int8_t>(stored.data(), big, out);
  if (header.mode == 1) LoadAll<int16_t>(stored.data(), big, out);
  if (header.mode == 2) LoadAll<float>(stored.data(), big, out);
  if (header.mode == 6) LoadAll<uint16_t>(stored.data(), big, out);
  if (header.mode == 12) LoadAll<Half>(stored.data(), big, out);
  return absl::OkStatus();
}

float SolventLevel(std::span<const float> values, const std::array<int, 3>& size) {
  std::vector<float> faces;
  for (int64_t z = 0; z < size[2]; ++z) {
    for (int y = 0; y < size[1]; ++y) {
      const bool whole_row = z == 0 || z == size[2] - 1 || y == 0 || y == size[1] - 1;
      for (int x = 0; x < size[0]; x += whole_row ? 1 : std::max(1, size[0] - 1)) {
        faces.push_back(values[(z * size[1] + y) * size[0] + x]);
      }
    }
  }
  const auto middle = faces.begin() + faces.size() / 2;
  std::ranges::nth_element(faces, middle);
  return *middle;
}

absl::StatusOr<Volume> ReadMrcMap(const FileHandle& file) {
  THAW_ASSIGN_OR_RETURN(PlacedMap map, ReadPlacedMap(file));
  return std::move(map.volume);
}

absl::StatusOr<PlacedMap> ReadPlacedMap(const FileHandle& file) {
  THAW_ASSIGN_OR_RETURN(const FileHandle plain, Unzipped(file));
  THAW_ASSIGN_OR_RETURN(const MrcHeader header, ReadMrcHeader(*plain));
  THAW_RETURN_IF_ERROR(CheckIsMap(*file, header));
  std::array stored_size = {header.columns, header.rows, header.sections};
  std::vector<float> stored(int64_t{header.columns} * header.rows * header.sections);
  THAW_RETURN_IF_ERROR(ReadMrcSections(*plain, header, 0, stored));
  const auto bad = std::ranges::find_if_not(stored, [](float v) { return std::isfinite(v); });
  if (bad != stored.end()) {
    return BadInput(file->name(), "section ",
                    (bad - stored.begin()) / header.columns / header.rows + 1,
                    " holds a NaN or infinite value");
  }

  THAW_ASSIGN_OR_RETURN(const double voxel_angstrom,
                        MakeVoxelsCubes(*file, header, stored_size, stored));
  const int size = std::ranges::max(stored_size);
  PlacedMap map{{.size = size, .voxel_angstrom = voxel_angstrom}, header.origin_angstrom};
  Volume& volume = map.volume;
  for (int axis = 0; axis < 3; ++axis) {
    const int padding = size / 2 - stored_size[axis] / 2;
    map.origin_angstrom[header.axes[axis]] -= padding * volume.voxel_angstrom;
  }
  if (std::ranges::min(stored_size) == size && std::ranges::is_sorted(header.axes)) {
    volume.values = std::move(stored);
    return map;
  }
  volume.values.assign(int64_t{size} * size * size, SolventLevel(stored, stored_size));
  const std::array<int64_t, 3> strides = {1, size, int64_t{size} * size};
  const auto place = [&](int axis, int index) {
    return (index - stored_size[axis] / 2 + size / 2) * strides[header.axes[axis]];
  };
  auto value = stored.begin();
  for (int section = 0; section < stored_size[2]; ++section) {
    for (int row = 0; row < stored_size[1]; ++row) {
      for (int column = 0; column < stored_size[0]; ++column) {
        volume.values[place(0, column) + place(1, row) + place(2, section)] = *value++;
      }
    }
  }
  return map;
}

std::string EncodeMrcMap(const Volume& volume, const std::array<double, 3>& origin_angstrom) {
  return Encode(volume.values, {volume.size, volume.size}, volume.voxel_angstrom, /*stack=*/false,
                /*float16=*/false, origin_angstrom);
}

std::string EncodeMrcImage(std::span<const float> image, int width, int height,
                           double pixel_angstrom) {
  return Encode(image, {width, height}, pixel_angstrom, /*stack=*/true);
}

std::string EncodeMrcStack(std::span<const float> images, int box_pixels, double pixel_angstrom,
                           bool float16) {
  return Encode(images, {box_pixels, box_pixels}, pixel_angstrom, /*stack=*/true, float16);
}

void SetMrcLabels(std::span<const std::string> labels, std::string& bytes) {
  const int count = std::min<int>(labels.size(), kMostMrcLabels);
  bytes[4 * kLabelCount] = static_cast<char>(count);
  for (int i = 0; i < count; ++i) {
    std::string label = labels[i];
    label.resize(kLabelBytes, ' ');
    bytes.replace(4 * kLabels + i * kLabelBytes, kLabelBytes, label);
  }
}

absl::StatusOr<std::vector<std::string>> ReadMrcLabels(const FileHandle& file) {
  THAW_ASSIGN_OR_RETURN(const std::string bytes, ReadUnzippedStart(file, kHeaderBytes));
  std::vector<std::string> labels;
  if (bytes.size() < kHeaderBytes || bytes.compare(4 * kMapWord, 3, "MAP") != 0) return labels;
  for (int i = 0; i < kMostMrcLabels; ++i) {
    const std::string label = bytes.substr(4 * kLabels + i * kLabelBytes, kLabelBytes);
    const size_t last = label.find_last_not_of(std::string_view(" \0", 2));
    if (last != std::string::npos) labels.push_back(label.substr(0, last + 1));
  }
  return labels;
}

}  // namespace thaw::io
