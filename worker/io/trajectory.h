#pragma once

// DCD and XTC trajectories, read a frame at a time. Debian has no library for them but GROMACS's,
// which takes paths and ends the process on a damaged file.

#include <array>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/io/file.h"

namespace thaw::io {

using Position = std::array<float, 3>;
using Cell = std::array<std::array<double, 3>, 3>;  // Its three edges. All zero if there is none.

struct TrajectoryFrame {
  std::vector<Position> positions_angstrom;
  Cell cell_angstrom{};
};

// Thread-safe.
class Trajectory {
 public:
  virtual ~Trajectory() = default;

  int64_t atom_count() const { return atom_count_; }
  int64_t frame_count() const { return frame_count_; }  // At least 1.

  // From 0. The values are finite.
  absl::StatusOr<TrajectoryFrame> Read(int64_t frame) const;

 protected:
  explicit Trajectory(FileHandle file) : file_(std::move(file)) {}

  virtual absl::Status Decode(int64_t frame, TrajectoryFrame& out) const = 0;
  absl::StatusOr<std::string> Bytes(int64_t offset, int64_t count) const;
  absl::Status DamagedAt(int64_t frame) const;

  const FileHandle file_;
  int64_t atom_count_ = 0;
  int64_t frame_count_ = 0;
};

absl::StatusOr<std::unique_ptr<const Trajectory>> OpenTrajectory(const FileHandle& file);

// For OpenTrajectory.
absl::StatusOr<std::unique_ptr<const Trajectory>> OpenDcd(const FileHandle& file);
absl::StatusOr<std::unique_ptr<const Trajectory>> OpenXtc(const FileHandle& file);

}  // namespace thaw::io
