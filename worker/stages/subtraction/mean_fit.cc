#include "worker/stages/subtraction/mean_fit.h"

#include <algorithm>

#include "worker/stages/subtraction/align.h"

namespace thaw::subtraction {
namespace {

// How far each trait's profile may stray, in units of ProfileCovariance's deviations.
std::array<float, kTraits> TraitDeviations(const VesicleModel& prior) {
  std::array<float, kTraits> deviations = {1, 0.2F, 5, 5, 0.03F, 0.03F};
  if (prior.vesicles > 0) {
    // With its CTF known, a micrograph has little to add to the data set's mean.
    deviations[kConstant] *= prior.before_ctf ? 0.1F : 0.35F;
    for (const Trait trait : {kSmallness, kBulge, kDent})
      deviations[trait] *= prior.before_ctf ? 0.1F : 0.2F;
  }
  return deviations;
}

}  // namespace

std::vector<bool> Exemplary(std::span<const Vesicle> vesicles) {
  std::vector<float> residuals;
  residuals.reserve(vesicles.size());
  for (const Vesicle& vesicle : vesicles) residuals.push_back(vesicle.residual);
  const float usual = Median(residuals);
  std::vector<bool> exemplary(vesicles.size());
  for (size_t i = 0; i < vesicles.size(); ++i) {
    const Vesicle& vesicle = vesicles[i];
    exemplary[i] = vesicle.visible > 0.4F && vesicle.gaps < 0.15F &&
                   vesicle.residual < 4 * usual + 0.05F + 30 / (vesicle.energy + 1);
    for (size_t j = 0; exemplary[i] && j < vesicles.size(); ++j) {
      if (j != i && ContactOf(vesicle, vesicles[j], 100).near > 0.6F) exemplary[i] = false;
    }
  }
  return exemplary;
}

Matrix RefitMean(Canvas& canvas, std::span<const Vesicle> vesicles, const VesicleModel& prior) {
  const int traits = canvas.model().spherical ? 1 : kTraits, size = traits * kKnots;
  const std::vector<bool> exemplary = Exemplary(vesicles);
  std::vector<float> energies;
  energies.reserve(vesicles.size());
  for (const Vesicle& vesicle : vesicles) energies.push_back(vesicle.energy);
  const float ample_energy = 3 * Median(energies);

  Matrix hessian = Matrix::Zeros(size, size), gradient = Matrix::Zeros(traits, kKnots);
  for (size_t i = 0; i < vesicles.size(); ++i) {
    if (!exemplary[i]) continue;
    const Vesicle& vesicle = vesicles[i];
    const WallGrid& grid = canvas.GridOf(vesicle.ring);
    const Evidence evidence = EvidenceOf(canvas.SampleWall(vesicle), grid);
    const Matrix by_trait = TraitsOf(vesicle, grid.angles).Transposed().Rows(0, traits);
    // Vesicles differ, so one giant must not outvote the rest.
    const float weight = std::min(1.0F, ample_energy / vesicle.energy) * vesicle.amplitude;
    gradient.Add(by_trait * evidence.gradients, weight);
    hessian.Add(Kronecker(Gram(by_trait.Transposed(), evidence.weights), grid.gram),
                weight * vesicle.amplitude);
  }

  Matrix identity = Matrix::Zeros(kKnots, kKnots), scales = Matrix::Zeros(traits, traits);
  for (int knot = 0; knot < kKnots; ++knot) identity(knot, knot) = 1;
  const std::array<float, kTraits> deviations = TraitDeviations(prior);
  for (int t = 0; t < traits; ++t) scales(t, t) = 1 / (deviations[t] * deviations[t]);
  const Matrix precision = Solve(ProfileCovariance(prior.before_ctf), identity);
  Matrix mean = canvas.model().mean, strayed = mean;
  strayed.Add(prior.mean, -1);
  gradient.Add(scales * strayed.Rows(0, traits) * precision, -1);
  hessian.Add(Kronecker(scales, precision));
  const Matrix step = Solve(hessian, gradient.Reshaped(size, 1));
  for (int i = 0; i < size; ++i) mean.values[i] += step.values[i];
  return mean;
}

}  // namespace thaw::subtraction
