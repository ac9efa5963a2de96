#include "worker/io/trajectory.h"

#include <algorithm>
#include <cmath>

#include "proto/status_macros.h"
#include "worker/io/file_kind.h"
#include "worker/io/gzip.h"

namespace thaw::io {

absl::StatusOr<TrajectoryFrame> Trajectory::Read(int64_t frame) const {
  TrajectoryFrame out;
  THAW_RETURN_IF_ERROR(Decode(frame, out));
  const auto sound = [](const auto& vector) {
    return std::ranges::all_of(vector, [](double value) { return std::abs(value) < 1e9; });
  };
  if (std::ranges::all_of(out.positions_angstrom, sound) &&
      std::ranges::all_of(out.cell_angstrom, sound))
    return out;
  return BadInput(file_->name(), "frame ", frame + 1, " has a NaN or absurd coordinate");
}

absl::StatusOr<std::string> Trajectory::Bytes(int64_t offset, int64_t count) const {
  if (count < 0 || offset < 0 || count > file_->size() - offset) return DamagedAt(frame_count_);
  std::string bytes(count, '\0');
  THAW_RETURN_IF_ERROR(file_->ReadAt(offset, std::as_writable_bytes(std::span(bytes))));
  return bytes;
}

absl::Status Trajectory::DamagedAt(int64_t frame) const {
  return BadInput(file_->name(), "the trajectory is damaged or cut short at frame ", frame + 1);
}

absl::StatusOr<std::unique_ptr<const Trajectory>> OpenTrajectory(const FileHandle& file) {
  THAW_ASSIGN_OR_RETURN(const FileKind kind, KindOf(file));
  if (kind != FileKind::kDcd && kind != FileKind::kXtc)
    return WrongKind(file->name(), kind, "a DCD or XTC trajectory");
  THAW_ASSIGN_OR_RETURN(const FileHandle plain, Unzipped(file));
  return kind == FileKind::kDcd ? OpenDcd(plain) : OpenXtc(plain);
}

}  // namespace thaw::io
