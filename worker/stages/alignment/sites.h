#pragma once

// What a particle's place on its vesicle says about its orientation.
//
// The map's +z axis is the membrane's normal, and points outward if the particle is right side out.
// Its centre stands at a height h along that axis above the middle of the bilayer. On a vesicle of
// radius R it then appears (R ± h) · sin(tilt) from the centre, and psi follows from the direction.
// A projection cannot tell the near hemisphere from the far one, so the prior has four modes.

#include <array>
#include <random>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/io/particle_table.h"
#include "worker/physics/orientation_prior.h"

namespace thaw::alignment {

// In the micrograph's plane.
struct Site {
  bool on_vesicle() const { return radius_angstrom > 0; }

  double radius_angstrom = 0;    // Of the outline, in the particle's direction.
  double distance_angstrom = 0;  // Of the particle, from the vesicle's centre.
  double normal_degrees = 0;     // Of the outline there, outward, from +x toward +y.
};

// The columns that hold a site's members, and the one that names a particle's unsubtracted twin.
inline constexpr std::array<const char*, 3> kSiteLabels = {
    "thawVesicleRadius", "thawVesicleDistance", "thawVesicleNormal"};
inline constexpr char kTwinLabel[] = "thawUnsubtractedImage";

// By row. Empty if no row lies on a vesicle.
absl::StatusOr<std::vector<Site>> ReadSites(const io::ParticleTable& table);

// What all the particles have in common.
struct Seating {
  double height_angstrom = 0;  // h, of the picked point.
  double right_side_out_share = 0.5;
  double place_error_angstrom = 15;  // Along each axis.
};

// Right side out in the two hemispheres, and then inside out.
using Modes = std::array<AxisMode, 4>;
Modes ModesOf(const Site& site, const Seating& seating);

Pose DrawPose(const Modes& modes, std::mt19937_64& random);

// The probability, given equally likely poses.
double RightSideOut(const Modes& modes, std::span<const Pose> poses);

// From the places alone, which leave the sign of z open. It is chosen so that h is not negative.
Seating FitSeating(std::span<const Site> sites);

// The h that a pose implies for the picked point, or NaN unless it is a side view.
double HeightOfPick(const Site& site, const Pose& pose);
// The same for the map's origin.
double HeightOfOrigin(Site site, const Pose& pose);

}  // namespace thaw::alignment
