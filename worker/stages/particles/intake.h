#pragma once

// From a command's ParticleOptions to checked particles. In a stage's first task:
//
//   THAW_ASSIGN_OR_RETURN(const particles::ParticleSet set,
//                         particles::Intake(options.input(), context, {.poses_for = "subspace"}));
//   for (const particles::Batch& batch : particles::Shards(set, rows, 4096)) {
//     shards.push_back(Task("subspace.shard", options, {{"rows", Pack(batch)}}, batch.size()));
//   }
//
// A task that loads images must have the ParticleOptions within its own options.

#include <cstdint>
#include <random>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/io/particle_table.h"
#include "worker/stages/particles/batch.h"
#include "worker/stages/stage.h"

namespace thaw {
class ParticleOptions;
}

namespace thaw::particles {

// What a table must have.
struct Needs {
  std::string poses_for;  // If not empty, every row must have angles; this says who wants them.
  bool defocus = true;
};

struct ParticleSet {
  std::string file;  // As the options name it.
  io::ParticleTable table;
  // At which every image is loaded, whatever its optics group.
  int box_pixels = 0;
  double pixel_angstrom = 0;
  std::vector<std::string> notes;  // For TaskContext::Warn.
  int uncropped_box_pixels = 0;    // Over the same view.
};

// The table alone, as a last task needs it for its output. Reads no image.
absl::StatusOr<io::ParticleTable> ReadTable(const ParticleOptions& options, const Inputs& inputs,
                                            const Needs& needs = {});

// If the particles are a list of stacks, ReadTable needs those. Intake calls this.
absl::Status RequireListedStacks(const ParticleOptions& options, TaskContext& context);

// Also asks the client for the stacks, and checks by their headers that every row's image exists.
absl::StatusOr<ParticleSet> Intake(const ParticleOptions& options, TaskContext& context,
                                   const Needs& needs = {});

// Has the images loaded with only `box_pixels` a side, over the same view, by cropping their
// transforms. Does nothing if they have no more than that. White noise keeps its variance, so
// the signal grows with the pixel. Stages that crop share what was read: see batch.h.
void Crop(int box_pixels, ParticleSet& set);

// Row numbers count from 0, and these lists ascend. They lack the rows that --half leaves out.
std::vector<int64_t> AllRows(const io::ParticleTable& table);
// All rows but those that repeat an earlier row's image, as after symmetry expansion.
std::vector<int64_t> DistinctRows(const io::ParticleTable& table);
// `count` of the rows at random, or all if there are no more.
std::vector<int64_t> Draw(std::vector<int64_t> rows, size_t count, std::mt19937_64& random);

Batch MakeBatch(const ParticleSet& set, std::span<const int64_t> rows);
// The fewest batches of at most `largest` rows, equal in size to within one, in order.
std::vector<Batch> Shards(const ParticleSet& set, std::span<const int64_t> rows, int64_t largest);

}  // namespace thaw::particles
