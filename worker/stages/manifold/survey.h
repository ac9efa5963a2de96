#pragma once

// The tasks that portray every direction. They read only the DirectionOptions.
//
//   survey → consensus map → calibrate → [relax the symmetry → tessellate] → embed in shards →
//   gather

#include <vector>

#include "worker/stages/manifold/pass.h"
#include "worker/stages/manifold/portrait.h"

namespace thaw {
class DirectionOptions;
}

namespace thaw::manifold {

// The output "survey". The output "setting" holds the Setting.
struct Survey {
  Symmetry symmetry;
  std::string relaxed_group;
  std::vector<int32_t> mates;  // By row, in the relaxed group. None without one.
  double width_radians = 0;
  int band = 0, view_band = 0, sign = 1;
  int thin_directions = 0;
  int64_t tried = 0;  // The particles that the directions read.
  int shards = 0;
};
THAW_FIELDS(Survey, symmetry, relaxed_group, mates, width, band, view_band, sign, thin_directions,
            tried, shards)

int MoviesOf(const DirectionOptions& options);

// Cropped to at most this box. The usual one holds every band that the embedding uses.
absl::StatusOr<particles::ParticleSet> ParticlesOf(const DirectionOptions& options,
                                                   TaskContext& context, int box_pixels = 128);

// Checks the options against the particles.
absl::StatusOr<Task> SurveyTask(const DirectionOptions& options, const particles::ParticleSet& set,
                                const Inputs& inputs);

// From that task's outputs: at least one, and all with movies.
absl::StatusOr<std::vector<Portrait>> ReadPortraits(const Blobs& outputs, const Survey& survey);

// Turns each row's pose to its mate.
void TurnToMates(std::span<const int32_t> mates, std::span<const Rotation> group,
                 io::ParticleTable& table);

void RegisterSurvey(Registry& registry);

}  // namespace thaw::manifold
