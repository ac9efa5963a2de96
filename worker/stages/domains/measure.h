#pragma once

// What is kept of each map once its domains have been found.

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/stages/domains/marking.h"

namespace thaw::domains {

struct DomainMeasure {
  std::vector<float> quantiles;  // For SlicedDistance. Empty if the domain was not found.
  float noise_angstrom = 0;      // The root-mean-square distance between repeats.
  float mass_share = 0;
  Vector3 centre_angstrom;
  float radius_angstrom = 0;    // Of gyration.
  float distance_angstrom = 0;  // From the molecule's centre to the domain's.
};
THAW_FIELDS(DomainMeasure, quantiles, noise, mass_share, centre, radius, distance)

struct Measure {
  float voxel_angstrom = 0;  // After binning.
  float level = 0;
  double volume_angstrom3 = 0;  // (∫ ρ)² / ∫ ρ², which motion leaves alone.
  // The share of the reference's mass, outside the domains, that has none of this map's density
  // nearby; and the share of this map's that has none of the reference's.
  float missing = 1;
  float extra = 1;
  std::vector<DomainMeasure> domains;
  std::vector<std::string> pictures;  // PNG
};
THAW_FIELDS(Measure, voxel, level, volume, missing, extra, domains, pictures)

struct Measured {
  Measure measure;
  std::vector<std::string> masks;  // An MRC file for each domain, on the map's own grid.
};

// Thread-safe.
class Measurer {
 public:
  Measurer(const DomainTransferOptions& options, Marking marking);

  const Marking& marking() const { return marking_; }
  absl::StatusOr<Measured> operator()(const io::PlacedMap& map) const;

 private:
  Marking marking_;
  Cleaning cleaning_;
  bool paper_;
  std::vector<Vector3> directions_;
  std::vector<std::vector<std::unique_ptr<Carrier>>> carriers_;  // By repeat, then reference.
};

// Sixty lines through the centre, on which every polynomial of degree five has its mean over the
// sphere. A shift by t therefore reads exactly |t|/√3.
std::vector<Vector3> EvenDirections();

}  // namespace thaw::domains
