#pragma once

// The forms of particle input that become a ParticleTable by conversion.

#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/io/cs.h"
#include "worker/io/image_file.h"
#include "worker/io/particle_table.h"

namespace thaw::io {

// The file, with the columns of its passthrough files.
absl::StatusOr<CsTable> ReadJoinedCs(const FileHandle& file,
                                     std::span<const FileHandle> passthroughs);

absl::StatusOr<ParticleTable> ParticlesOf(CsTable cs, const SuppliedOptics& supplied);

struct NamedStack {
  std::string name;
  ImageShape shape;
};

// Every image of these stacks, in order. `ctf` may be null, or holds cryoDRGN's nine numbers for
// each image, as ReadCtfArray gives them.
absl::StatusOr<ParticleTable> ListImages(const std::string& name,
                                         std::span<const NamedStack> stacks,
                                         const SuppliedOptics& supplied,
                                         const NpyArray* ctf = nullptr);

// The stacks that a cryoDRGN .txt file names, one to a line. Empty if it is no such list.
absl::StatusOr<std::vector<std::string>> ReadStackList(const FileHandle& file);

// The columns of cryoDRGN's CTF array. The box and pixel size may predate downsampling.
enum CtfArrayColumn {
  kBox,
  kPixel,
  kDefocusU,
  kDefocusV,
  kDefocusAngle,
  kVoltage,
  kSphericalAberration,
  kAmplitudeContrast,
  kPhaseShift,
  kCtfArrayColumns
};

absl::StatusOr<NpyArray> ReadCtfArray(const FileHandle& file);

// cryoDRGN's poses. The origins are in widths of the box, not in Å.
absl::StatusOr<std::vector<Pose>> ReadPoseArrays(const FileHandle& file);

}  // namespace thaw::io
