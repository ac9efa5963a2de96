#pragma once

// Carries domains from a reference map to another map of the same molecule.

#include <algorithm>
#include <cstdint>
#include <memory>
#include <vector>

#include "worker/stages/domains/clean.h"
#include "worker/stages/domains/clouds.h"

namespace thaw::domains {

struct MarkedMap {
  CleanMap map;
  // By domain, the share of each of the map's voxels that is in it. Together they reach at most 1.
  std::vector<std::vector<float>> shares;
};

struct TransferSettings {
  Random ReferenceRandom() const { return {seed, 2 * repeat}; }
  Random MapRandom() const { return {seed, 2 * repeat + 1}; }

  decltype(&KMeansCloud) cloud = KMeansCloud;
  int points = 0;
  uint64_t seed = 0;
  int repeat = 0;  // Repeats draw other clouds.
};

// How far a voxel belongs to a domain that has this share of it: not at all below a half.
inline float Belonging(float share) { return std::clamp((share - 0.5F) / 0.35F, 0.0F, 1.0F); }

// Thread-safe. The reference and every map must have some voxels.
class Carrier {
 public:
  virtual ~Carrier() = default;
  // A mask for each domain on the map's binned grid, in units of the map's mass; zero if absent.
  virtual std::vector<std::vector<float>> Carry(const CleanMap& map) const = 0;
};

// The spike paper's method: one balanced transport between two clouds, with ε in squared voxels.
// Each of the domain's points goes to its likeliest partner, and a Gaussian of one voxel is put
// there.
std::unique_ptr<Carrier> PublishedCarrier(const MarkedMap& reference,
                                          const TransferSettings& settings, float epsilon_voxels2);

// One transport does not follow a domain that moves far: it is cheaper to push everything on the
// way along by a little. So transport alternates with a fit of the reference's parts to where their
// mass went, until nothing has far to go. A last, unbalanced transport then shares out each voxel.
std::unique_ptr<Carrier> FittingCarrier(const MarkedMap& reference,
                                        const TransferSettings& settings);

}  // namespace thaw::domains
