#pragma once

// A refinement that imposed a symmetry, or was confused by a near one, leaves each pose at a random
// symmetry mate. One moving subunit then looks like several, each in a part of the particles.
//
// Components are first found with every particle at every mate, so their span has the symmetry too.
// Within it, the particles are fitted by one Gaussian without symmetry, seen through an unknown
// mate. Each particle then takes its most probable mate, and counts once.

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "worker/stages/subspace/pass.h"

namespace thaw::subspace {

// The largest Cn or Dn, in RELION's orientation, that two half maps nearly have. Otherwise C1.
std::string ApparentSymmetry(std::span<const Volume> halves);

Pose AtMate(const Pose& pose, const Rotation& mate);
// Each row once at every mate.
particles::Batch Expanded(const particles::Batch& batch, std::span<const Rotation> mates);

// The products of each particle at each mate in turn, with the first `kept` columns alone.
absl::StatusOr<std::vector<float>> ProductsAtMates(Pass& pass, const Slices& slices,
                                                   std::span<const Rotation> mates, int kept);

struct Relaxation {
  // From ProductsAtMates. Nothing if the poses agree already, or no mate is better than another.
  static std::optional<Relaxation> Learn(std::span<const float> products, int mates, int columns,
                                         double contrast_variance);

  // From one particle's part of ProductsAtMates.
  int BestMate(std::span<const float> products) const;

  int columns() const { return mean.size(); }

  std::vector<double> mean, covariance;  // Of the contrast and the coordinates.
  std::vector<double> shares;            // Of the particles that belong at each mate.
};
THAW_FIELDS(Relaxation, mean, covariance, shares)

}  // namespace thaw::subspace
