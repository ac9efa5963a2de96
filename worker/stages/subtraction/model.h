#pragma once

// What the vesicles of a data set have in common. Along the ray at angle α, a vesicle's membrane
// has the profile
//
//   (amplitude + shading(α)) · mean₀ + amplitude · (Σ traitₜ(α) · meanₜ + Σ ξₖ Gₖ(α)),
//
// where Gₖ are the components: each a small core between radial and angular bases.

#include <array>

#include "worker/stages/subtraction/matrix.h"
#include "worker/stages/subtraction/vesicle.h"

namespace thaw::subtraction {

// What the mean profile may depend on.
enum Trait {
  kConstant,
  kSmallness,  // 200 Å / radius − 1: a tight curve makes the leaflets unequal.
  kBulge,      // How far the outline lies outside its circle, as a share of the radius.
  kDent,       // The same, inside.
  kCos2,       // cos 2α and sin 2α: astigmatism and drift, which belong to one micrograph.
  kSin2,
  kTraits
};

// Components vary with α up to this order.
inline constexpr int kComponentOrder = 4;
inline constexpr int kComponentWaves = 2 * kComponentOrder + 1;

struct VesicleModel {
  // Spheres of one profile and one amplitude each: the physical model.
  bool spherical = false;
  // Whether profiles are potentials in volts, to be filtered by each micrograph's CTF. Otherwise
  // they include the CTF's fringes.
  bool before_ctf = true;
  // Whether the micrographs' contrast has been inverted, so that membranes are bright.
  bool bright = false;
  // The vesicles that it was trained on. 0 for the textbook model, which is only a first guess.
  int vesicles = 0;

  Matrix mean;  // kTraits × kKnots.
  // The scales of the Student t priors on aₙ and bₙ, as shares of the radius, from n = 2.
  std::array<float, kMaxOrder - 1> bulge_scales{};

  Matrix radial;   // A profile in each row.
  Matrix angular;  // A combination of the first kComponentWaves harmonics in each row.
  // A component in each row, one standard deviation long. Radial indices run fastest.
  Matrix cores;
};

// The degrees of freedom of those priors: most vesicles are round, and a few far from it.
inline constexpr float kBulgeFreedom = 4;

VesicleModel TextbookModel(bool before_ctf);

// The profiles of filled spheres, whose surfaces lie from 0 to 42 Å outside the outline.
const Matrix& SolidProfiles(bool before_ctf);

// The prior covariance of a profile's departure from the textbook's.
Matrix ProfileCovariance(bool before_ctf);

}  // namespace thaw::subtraction
