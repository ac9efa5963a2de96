#pragma once

// From particles to their integrals, over defocus too.

#include <complex>
#include <span>
#include <vector>

#include "worker/compute/pose_search.h"
#include "worker/imaging/frequency_lattice.h"
#include "worker/stages/likelihood/calibration.h"
#include "worker/stages/likelihood/model_grids.h"

namespace thaw::likelihood {

// It refers to the particle's image.
search::Query QueryFor(const Settings& settings, const Calibration& calibration,
                       const Particle& particle);

Ctf WithDefocusChange(Ctf ctf, double change_angstrom);

struct ParticleIntegral {
  search::Integral poses;  // Its peak is at the most probable defocus.
  double defocus_change_angstrom = 0;
};

using IntegratePoses = absl::FunctionRef<absl::StatusOr<std::vector<search::Integral>>(
    std::span<const search::Query>)>;

// Calls `integrate` once for all the particles; or, with a prior on defocus, once a round.
absl::StatusOr<std::vector<ParticleIntegral>> IntegrateParticles(
    const std::optional<DefocusPrior>& defocus, std::span<const search::Query> particles,
    IntegratePoses integrate);

// Finding where the mass lies needs only integrals of this effort.
inline constexpr double kExploringEffort = 0.1;

// A model's transform at each point of the lattice, in that pose and at that size.
std::vector<std::complex<float>> Project(const ModelBlock& block, int lane,
                                         const FrequencyLattice& lattice, const Pose& pose,
                                         float scale = 1);

void ApplyCtf(const Ctf& ctf, const FrequencyLattice& lattice,
              std::span<std::complex<float>> values);

}  // namespace thaw::likelihood
