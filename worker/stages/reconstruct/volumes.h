#pragma once

// From particles and weights to regularised volumes, for any stage:
//
//   THAW_ASSIGN_OR_RETURN(Task task, reconstruct::VolumesTask(options.particle_input(), set,
//   request)); context.Fork({std::move(task)}, Task("next", options));
//   ...
//   THAW_ASSIGN_OR_RETURN(const Reconstruction third, ReadVolume(context.children()[0], 2));
//
// Volumes are taken in order, in groups whose grids fill 2.5 GB, and a particle is read once for
// each group in which it has weight. A grid takes 16 · (padding · size)³ bytes. Time is in
// proportion to the number of members, so leave out those of negligible weight.

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/imaging/reconstruction.h"
#include "worker/stages/pack.h"
#include "worker/stages/particles/intake.h"
#include "worker/stages/stage.h"

namespace thaw {
THAW_FIELDS(Volume, size, voxel, values)
}

namespace thaw::reconstruct {

struct Member {
  int32_t row = 0;  // In the table, from 0.
  float weight = 1;
};

struct VolumeSettings {
  int size = 0;        // Voxels along a side; 0 or too many means the images' own.
  double padding = 2;  // From 1.25 up, maps are sound if the particle leaves a margin in its box.
  std::string symmetry = "C1";
  int sign = 0;  // 1 if protein is bright in the images, −1 if dark, 0 to judge from the maps.
  bool unit_noise = false;  // Divides each image by its own noise.
  bool keep_halves = false;
  // See Reconstructor::Finish.
  double half_damping = 0;
  bool fills_unmeasured = false;
};
THAW_FIELDS(VolumeSettings, size, padding, symmetry, sign, unit_noise, keep_halves, half_damping,
            fills)

struct VolumeRequest {
  VolumeSettings settings;
  std::vector<std::vector<Member>> volumes;  // One without members comes out as zeros.
  std::vector<double> contrast;              // By row, if known: the factor from volume to image.
  // By row, if not the table's: equally likely poses, among which the row's weight is shared.
  std::vector<std::vector<Pose>> poses;
};

// kInvalidArgument for an unknown symmetry, or a size beyond the limits.
absl::StatusOr<Task> VolumesTask(const ParticleOptions& options, const particles::ParticleSet& set,
                                 const VolumeRequest& request);

// A request for one volume of all the rows.
VolumeRequest Consensus(const particles::ParticleSet& set, const VolumeSettings& settings);

// The rest read that task's outputs.

// Protein is positive. The halves are empty unless they were asked for.
absl::StatusOr<Reconstruction> ReadVolume(const Blobs& outputs, int volume);

struct Findings {
  int sign = 1;
  std::vector<int64_t> blank_rows;  // Ascending. They were left out.
};
THAW_FIELDS(Findings, sign, blank_rows)
absl::StatusOr<Findings> ReadFindings(const Blobs& outputs);

// Warns of blank images, and refuses a table of `rows` that has no others.
absl::Status NoteBlankImages(const Findings& findings, const std::string& table, int64_t rows,
                             TaskContext& context);

void RegisterVolumes(Registry& registry);

}  // namespace thaw::reconstruct
