#pragma once

// Finds a domain by its shape, in a map that has density which the reference lacks, or the reverse.
//
// Transport goes by mass alone, so a bound partner draws a domain as strongly as its own density
// does. Here the rest of the reference stays where it is and explains what it can. The domain is
// then sought as a rigid body in what is left, by a misfit that is one-sided: density that it needs
// must be there, whereas density that it does not need, such as a partner's, costs little.

#include <optional>
#include <vector>

#include "worker/stages/domains/transfer.h"

namespace thaw::domains {

class Placer {
 public:
  explicit Placer(const MarkedMap& reference);

  // A map less the rest of the reference. Densities are in the reference's units, on the map's
  // grid.
  struct Remainder {
    std::vector<float> whole, unexplained;
    bool is_balanced = true;  // The domains can account for all that differs.
  };
  Remainder RemainderOf(const CleanMap& map) const;

  // The domain's mask as Carrier::Carry gives it, if a rigid placement explains the map well, and
  // much better than the one that best takes the points `before` to the points `after`.
  std::optional<std::vector<float>> BetterMask(int domain, const CleanMap& map,
                                               const Remainder& remainder, const PointSet& before,
                                               const PointSet& after, Random& random) const;

 private:
  struct Body {
    std::vector<float> density;  // On the reference's grid.
    PointSet voxels;             // Its own and a rim of empty ones, weighted by the density.
    Vector3 centre;
    float radius_angstrom = 0;  // Of gyration.
  };

  BinnedGrid grid_;
  std::vector<float> rest_;  // Mass per Å³, of a molecule of unit mass.
  PointSet rest_voxels_;
  std::vector<Body> bodies_;
  float domains_mass_ = 0;
};

}  // namespace thaw::domains
