#pragma once

// From a particle to its integral: the image's preparation, and the integral over defocus.

#include <optional>

#include "worker/stages/likelihood/pose_search.h"

namespace thaw::likelihood {

// In units of the image's noise, bright, and centred on the shift prior. Nothing if it is blank.
std::optional<HalfSpectrum> PrepareSpectrum(const Settings& settings, int contrast_sign,
                                            const ImageFft& fft, const Particle& particle);

Ctf WithDefocusChange(Ctf ctf, double change_angstrom);

struct ParticleIntegral {
  PoseIntegral poses;  // Its best hypothesis is at the most probable defocus.
  double defocus_change_angstrom = 0;
};

// `draws` may be null. They are taken at the most probable defocus.
ParticleIntegral IntegrateParticle(const SearchSpace& space, const HalfSpectrum& spectrum,
                                   const Particle& particle, Draws* draws);

// A model's transform at each point of the lattice, as an image in that pose would show it.
std::vector<std::complex<float>> Project(const ModelBlock& block, int lane,
                                         const FrequencyLattice& lattice, const Pose& pose,
                                         const Ctf& ctf);

}  // namespace thaw::likelihood
