// A DCD file is Fortran records, each between two copies of its length: a header, a title, the
// number of atoms and, if some are fixed, the numbers of the others. A frame is perhaps a cell, and
// then all x, all y and all z. After the first frame, fixed atoms are left out.

#include <algorithm>
#include <cmath>
#include <string_view>

#include "proto/status_macros.h"
#include "worker/io/limits.h"
#include "worker/io/numbers.h"
#include "worker/io/trajectory.h"
#include "worker/physics/host_device.h"

namespace thaw::io {
namespace {

constexpr int kCellBytes = 48;

// The order is a, γ, b, β, α, c. CHARMM itself writes the lower half of a symmetric matrix there.
// Other programs call themselves version 24, and write the angles in degrees or as cosines.
Cell DcdCell(const std::array<double, 6>& v, int version) {
  const bool in_degrees = std::min({v[1], v[3], v[4]}) > 30;
  if (version > 25 && !in_degrees)
    return {{{v[0], v[1], v[3]}, {v[1], v[2], v[4]}, {v[3], v[4], v[5]}}};
  const auto cosine = [&](int i) { return in_degrees ? std::cos(Radians(v[i])) : v[i]; };
  const double sin_gamma = std::sqrt(1 - cosine(1) * cosine(1));
  const double y = (cosine(4) - cosine(3) * cosine(1)) / sin_gamma;
  const double z = std::sqrt(1 - cosine(3) * cosine(3) - y * y);
  if (!(z > 0)) return {};
  return {{{v[0], 0, 0},
           {v[2] * cosine(1), v[2] * sin_gamma, 0},
           {v[5] * cosine(3), v[5] * y, v[5] * z}}};
}

class Dcd final : public Trajectory {
 public:
  explicit Dcd(const FileHandle& file) : Trajectory(file) {}

  absl::Status Open() {
    std::array<char, 8> start{};
    THAW_RETURN_IF_ERROR(file_->ReadAt(0, std::as_writable_bytes(std::span(start))));
    big_endian_ = start[0] == 0;
    marker_bytes_ = start[4] == 'C' ? 4 : 8;
    int64_t offset = 0;
    THAW_ASSIGN_OR_RETURN(const std::string header, Record(offset, 0, 84));
    version_ = Integer(header, 20);  // 0 for X-PLOR, which has neither of the next two.
    has_cell_ = version_ != 0 && Integer(header, 11) != 0;
    axes_ = version_ != 0 && Integer(header, 12) != 0 ? 4 : 3;
    THAW_RETURN_IF_ERROR(Record(offset, 0).status());
    THAW_ASSIGN_OR_RETURN(const std::string count, Record(offset, 0, 4));
    atom_count_ = Integer(count, 0);
    const int64_t fixed = Integer(header, 9);
    if (atom_count_ > kMostAtoms) return BadInput(file_->name(), "has over ", kMostAtoms, " atoms");
    if (fixed < 0 || fixed >= atom_count_) return DamagedAt(0);
    if (fixed > 0) {
      THAW_ASSIGN_OR_RETURN(const std::string numbers,
                            Record(offset, 0, 4 * (atom_count_ - fixed)));
      for (int i = 0; i < atom_count_ - fixed; ++i) {
        if (Integer(numbers, i) < 1 || Integer(numbers, i) > atom_count_) return DamagedAt(0);
        free_atoms_.push_back(Integer(numbers, i) - 1);
      }
    }
    // The header's count of frames is often stale.
    first_offset_ = offset;
    second_offset_ = offset + FrameBytes(atom_count_);
    later_bytes_ = FrameBytes(atom_count_ - fixed);
    if (second_offset_ > file_->size()) return DamagedAt(0);
    frame_count_ = 1 + (file_->size() - second_offset_) / later_bytes_;
    return (file_->size() - second_offset_) % later_bytes_ == 0 ? absl::OkStatus()
                                                                : DamagedAt(frame_count_);
  }

 private:
  int32_t Integer(std::string_view bytes, int index) const {
    return Load<int32_t>(&bytes[4 * index], big_endian_);
  }

  int64_t FrameBytes(int64_t atoms) const {
    return (has_cell_ ? kCellBytes + 2 * marker_bytes_ : 0) +
           axes_ * (4 * atoms + 2 * marker_bytes_);
  }

  // Moves `offset` past it.
  absl::StatusOr<std::string> Record(int64_t& offset, int64_t frame,
                                     int64_t expected_bytes = -1) const {
    THAW_ASSIGN_OR_RETURN(const std::string marker, Bytes(offset, marker_bytes_));
    const int64_t length =
        marker_bytes_ == 4 ? Integer(marker, 0) : Load<int64_t>(marker.data(), big_endian_);
    if (expected_bytes >= 0 && length != expected_bytes) return DamagedAt(frame);
    THAW_ASSIGN_OR_RETURN(std::string bytes, Bytes(offset + marker_bytes_, length));
    offset += length + 2 * marker_bytes_;
    return bytes;
  }

  absl::Status Decode(int64_t frame, TrajectoryFrame& out) const override {
    const bool partial = frame > 0 && !free_atoms_.empty();
    if (partial) THAW_RETURN_IF_ERROR(Decode(0, out));
    out.positions_angstrom.resize(atom_count_);
    int64_t offset = frame == 0 ? first_offset_ : second_offset_ + (frame - 1) * later_bytes_;
    if (has_cell_) {
      THAW_ASSIGN_OR_RETURN(const std::string bytes, Record(offset, frame, kCellBytes));
      std::array<double, 6> values;
      LoadAll<double, double>(bytes.data(), big_endian_, values);
      out.cell_angstrom = DcdCell(values, version_);
    }
    const int64_t count = partial ? std::ssize(free_atoms_) : atom_count_;
    for (int axis = 0; axis < 3; ++axis) {
      THAW_ASSIGN_OR_RETURN(const std::string bytes, Record(offset, frame, 4 * count));
      for (int64_t i = 0; i < count; ++i) {
        out.positions_angstrom[partial ? free_atoms_[i] : i][axis] =
            Load<float>(&bytes[4 * i], big_endian_);
      }
    }
    return absl::OkStatus();
  }

  bool big_endian_ = false, has_cell_ = false;
  int marker_bytes_ = 4, version_ = 0, axes_ = 3;
  int64_t first_offset_ = 0, second_offset_ = 0, later_bytes_ = 0;
  std::vector<int> free_atoms_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<const Trajectory>> OpenDcd(const FileHandle& file) {
  auto dcd = std::make_unique<Dcd>(file);
  THAW_RETURN_IF_ERROR(dcd->Open());
  return dcd;
}

}  // namespace thaw::io
