#pragma once

// The noise of a set of images, each scaled as by ImageSampler::Scale::kUnitNoise.

#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/stages/particles/intake.h"

namespace thaw::alignment {

// Means over particles, in the shells 0 … box/2.
struct ImagePower {
  // What is left once molecules with this mean power, before the CTF, are taken away.
  std::vector<double> Noise(std::span<const double> signal) const;
  // The shell up to which they hold this share of their information on shifts and turns.
  double InformativeBand(std::span<const double> signal, double share) const;

  std::vector<double> power, ctf_squared;
  double level = 0;  // The mean power at the frequencies by which NormalisedSpectrum scales.
};
THAW_FIELDS(ImagePower, power, ctf_squared, level)

// From some of the rows. kInvalidArgument if all of those are blank.
absl::StatusOr<ImagePower> MeasurePower(const Inputs& inputs, const particles::ParticleSet& set);

}  // namespace thaw::alignment
