#include "worker/stages/subspace/update.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "worker/compute/basis_slicer.h"
#include "worker/imaging/map_filters.h"
#include "worker/stages/subspace/algebra.h"
#include "worker/stages/subspace/shrinkage.h"

namespace thaw::subspace {
namespace {

using Spectra = std::vector<VolumeSpectrum>;

constexpr double kFirstContrastVariance = 0.25;
// A particle that weighs more also has better coordinates, so for a weak component the likelihood
// is more curved than the weights say. A full step would overshoot.
constexpr double kComponentStep = 0.7;
// Among few particles a step overshoots here and there, so all weights count as this much higher.
constexpr float kCaution = 1.5F;
// What a filter takes from the mean is missing in both halves, and would pass for a component.
// Noise differs between them, so the mean is hardly filtered.
constexpr float kMeanPriorShare = 0.01F;
// A component gets its own prior from this share of the threshold for signal.
constexpr double kAdaptiveShare = 0.8;

void AddScaled(VolumeSpectrum& to, const VolumeSpectrum& from, float factor) {
  float* sums = reinterpret_cast<float*>(to.data());
  const float* terms = reinterpret_cast<const float*>(from.data());
#pragma omp simd
  for (size_t i = 0; i < 2 * to.size(); ++i) sums[i] += factor * terms[i];
}

void Scale(Map& map, float factor) {
  for (float& value : map) value *= factor;
}

// The spectra as columns, times a matrix.
Spectra Mixed(std::span<const VolumeSpectrum> spectra, const Matrix& matrix) {
  Spectra mixed(matrix.columns);
#pragma omp parallel for schedule(dynamic)
  for (int j = 0; j < matrix.columns; ++j) {
    mixed[j].resize(spectra[0].size());
    for (int i = 0; i < matrix.rows; ++i) {
      if (matrix(i, j) != 0) AddScaled(mixed[j], spectra[i], matrix(i, j));
    }
  }
  return mixed;
}

Map MaskFor(const Setting& setting, int size) {
  const double voxel_angstrom = setting.mask.voxel_angstrom * setting.mask.size / size;
  Map mask = Resampled(Blurred(setting.mask, voxel_angstrom / 2), size).values;
  for (float& value : mask) value = std::clamp(1.02F * value - 0.01F, 0.0F, 1.0F);
  return mask;
}

Weights WeightsOf(const Shrinker& shrinker, const Setting& setting, const Basis& basis, int half,
                  double particles) {
  const SliceGrid widest{setting.widest / 2 - 1, 1};
  const SliceGrid& grid = shrinker.fft().grid();
  std::vector<float> voxels(grid.voxels());
  ForEachVoxel(grid, grid.radius + 0.5, [&](int index, int x, int y, int z) {
    voxels[index] = kCaution * particles * setting.coverage[half][widest.Index(x, y, z)] * 2 /
                    basis.noise[x * x + y * y + z * z];
  });
  return shrinker.MakeWeights(std::move(voxels));
}

// Evidence about the mean, and about each component's covariance with a coordinate of unit
// variance that is uncorrelated with the contrast and with the coordinates before it.
Spectra EvidenceOf(const Shrinker& shrinker, const Basis& basis, const PassSums& sums,
                   const Weights& weights) {
  const int k = basis.columns.size();
  Matrix moments(k, k, sums.moments);
  for (double& value : moments.values) value /= sums.particles;
  const auto [root, inverse] = Cholesky(moments);
  Spectra terms(2 * k);
#pragma omp parallel for schedule(dynamic)
  for (int j = 0; j < k; ++j) {
    terms[j] = shrinker.fft().Forward(sums.gradient[j]);
    terms[k + j] = shrinker.fft().Forward(basis.columns[j]);
    for (size_t i = 0; i < terms[j].size(); ++i) terms[k + j][i] *= weights.voxels[i];
  }
  Matrix mixing(2 * k, k);
  for (int j = 0; j < k; ++j) {
    // The mean is for the particles' mean contrast, which thereby stays at 1.
    const double scale = j == 0 ? sums.contrast / sums.particles / root(0, 0) : 1;
    for (int i = 0; i < k; ++i) {
      mixing(i, j) = scale * inverse(j, i) * (j == 0 ? 1 : kComponentStep);
      mixing(k + i, j) = scale * root(i, j);
    }
  }
  return Mixed(terms, mixing);
}

// Without this a component could take over the contrast. Calibrate puts back what belongs.
void RemoveMean(const Shrinker& shrinker, const Map& mean, const Weights& weights,
                std::span<VolumeSpectrum> components) {
  const VolumeSpectrum spectrum = shrinker.fft().Forward(mean);
  VolumeSpectrum weighted = spectrum;
  for (size_t i = 0; i < weighted.size(); ++i) weighted[i] *= weights.voxels[i];
  std::vector<float> inside(weighted.size());
  std::ranges::transform(weights.voxels, inside.begin(), [](float weight) { return weight > 0; });
  const double norm = shrinker.Product(spectrum, weighted, inside);
  for (VolumeSpectrum& evidence : components) {
    AddScaled(evidence, weighted, -shrinker.Product(spectrum, evidence, inside) / norm);
  }
}

// A coordinate whose signal-to-noise ratio is g correlates with the truth by ρ = √(g/(1 + g)), and
// the regression on it is ρ times the component. This undoes ρ.
void ScaleToComponent(const Shrinker& shrinker, const Weights& weights, double particles,
                      double contrast_variance, Map& map) {
  const VolumeSpectrum spectrum = shrinker.fft().Forward(map);
  const double seen =
      std::max(shrinker.Product(spectrum, spectrum, weights.voxels) / particles, 1e-30);
  const double ratio = (seen + std::sqrt(seen * seen + 4 * seen)) / 2;
  Scale(map, std::sqrt(ratio / seen / (1 + contrast_variance)));
}

// Rotates each half's components so that they match in pairs, and returns their correlations.
std::vector<double> Match(const Shrinker& shrinker, const Setting& setting, const Map& mask,
                          const std::array<Weights, 2>& weights, const Weights& both,
                          std::array<Spectra, 2>& components) {
  const int count = components[0].size();
  std::array<Spectra, 2> plain = {Spectra(count), Spectra(count)};
#pragma omp parallel for schedule(dynamic)
  for (int i = 0; i < 2 * count; ++i) {
    plain[i % 2][i / 2] = shrinker.fft().Forward(
        shrinker.Plain(components[i % 2][i / 2], weights[i % 2], setting.plain_band, mask));
  }
  Matrix cross(count, count);
#pragma omp parallel for schedule(dynamic)
  for (int i = 0; i < count * count; ++i) {
    cross.values[i] = shrinker.Product(plain[0][i / count], plain[1][i % count], both.voxels);
  }
  const SingularVectors vectors = Svd(cross);
  plain = {Mixed(plain[0], vectors.left), Mixed(plain[1], vectors.right)};
  std::vector<double> correlations(count);
  for (int j = 0; j < count; ++j) {
    const double norms = shrinker.Product(plain[0][j], plain[0][j], both.voxels) *
                         shrinker.Product(plain[1][j], plain[1][j], both.voxels);
    correlations[j] = norms > 0 ? vectors.values[j] / std::sqrt(norms) : 0;
  }
  plain = {};

  std::vector<int> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_partition(order, [&](int j) { return correlations[j] >= setting.threshold; });
  Matrix permutation(count, count);
  std::vector<double> ordered(count);
  for (int j = 0; j < count; ++j) {
    permutation(order[j], j) = 1;
    ordered[j] = correlations[order[j]];
  }
  components[0] = Mixed(components[0], vectors.left * permutation);
  components[1] = Mixed(components[1], vectors.right * permutation);
  return ordered;
}

// A new basis without its columns.
Basis Reestimate(const Basis& basis, const PassSums& sums) {
  Basis next{basis.frame, std::vector<Map>(basis.columns.size()), 0, basis.noise};
  // The spread of the estimates, over the share of the prior's variance that they resolve.
  const double mean = sums.contrast / sums.particles;
  const double spread = sums.moments[0] / sums.particles / (mean * mean) - 1;
  const double resolved = 1 - sums.contrast_uncertainty / sums.particles / basis.contrast_variance;
  next.contrast_variance =
      std::clamp(spread / std::max(resolved, 1e-3), kLeastContrastVariance, 4.0);

  const int band = basis.frame.band();
  const float least = 1e-4F * basis.frame.box_pixels * basis.frame.box_pixels;
  for (int square = 1; square <= band * band; ++square) {
    const double weight = sums.misfit_weight[square];
    next.noise[square] =
        weight > 0 ? std::max<float>(sums.misfit[square] / weight, least) : next.noise[square - 1];
  }
  next.noise[0] = next.noise[1];
  return next;
}

}  // namespace

Map MeanColumn(const Volume& mean, const Frame& frame) {
  Map column = Resampled(mean, frame.size).values;
  Scale(column, std::pow(frame.box_pixels, 3));
  return column;
}

Basis MeanBasis(const Frame& frame, const Volume& mean, std::vector<float> noise) {
  Basis basis{frame, {MeanColumn(mean, frame)}, kFirstContrastVariance, std::move(noise)};
  basis.columns.resize(BasisGrid::kColumnMultiple, Map(basis.columns[0].size()));
  return basis;
}

Basis FirstBasis(const Setting& setting, const Frame& frame, const Volume& mean, int columns,
                 std::vector<float> noise, int half, uint64_t seed) {
  Basis basis{frame, {MeanColumn(mean, frame)}, kFirstContrastVariance, std::move(noise)};
  const Shrinker shrinker(frame.size);
  const Weights weights = WeightsOf(shrinker, setting, basis, half, 1);
  const Map mask = MaskFor(setting, frame.size);
  std::mt19937_64 random(2 * seed + half);
  Spectra components(columns - 1);
  for (VolumeSpectrum& evidence : components) {
    Map white(mask.size());
    for (float& value : white) value = random() % 2 == 0 ? 1 : -1;
    evidence = shrinker.fft().Forward(white);
    for (size_t i = 0; i < evidence.size(); ++i) evidence[i] *= std::sqrt(weights.voxels[i]);
  }
  RemoveMean(shrinker, basis.columns[0], weights, components);
  for (const VolumeSpectrum& evidence : components) {
    Map& map =
        basis.columns.emplace_back(shrinker.Plain(evidence, weights, setting.plain_band, mask));
    const VolumeSpectrum spectrum = shrinker.fft().Forward(map);
    Scale(map, 1 / std::sqrt(shrinker.Product(spectrum, spectrum, weights.voxels)));
  }
  return basis;
}

Fit Update(const Setting& setting, const Fit& fit, const std::array<PassSums, 2>& sums,
           Outcome outcome) {
  const int size = fit.halves[0].frame.size;
  const Shrinker shrinker(size);
  const Map mask = MaskFor(setting, size);
  const Map sphere = SphereMask(size, 1).values;
  std::array<Weights, 2> weights;
  std::array<Spectra, 2> components;
  std::array<VolumeSpectrum, 2> means;
  for (int half = 0; half < 2; ++half) {
    weights[half] = WeightsOf(shrinker, setting, fit.halves[half], half, sums[half].particles);
    components[half] = EvidenceOf(shrinker, fit.halves[half], sums[half], weights[half]);
    means[half] = std::move(components[half][0]);
    components[half].erase(components[half].begin());
  }
  std::vector<float> total = weights[0].voxels;
  std::ranges::transform(total, weights[1].voxels, total.begin(), std::plus());
  const Weights both = shrinker.MakeWeights(std::move(total));

  // From here on the same steps make either one basis from both halves, or one from each.
  const bool merged = outcome == Outcome::kMerged;
  Fit next{{Reestimate(fit.halves[0], sums[0]), Reestimate(fit.halves[1], sums[1])}};
  if (merged) {
    Basis& basis = next.halves[0];
    basis.contrast_variance =
        std::midpoint(basis.contrast_variance, next.halves[1].contrast_variance);
    std::ranges::transform(basis.noise, next.halves[1].noise, basis.noise.begin(),
                           [](float a, float b) { return (a + b) / 2; });
    next.halves.pop_back();
  }
  const int bases = next.halves.size();
  const auto weights_of = [&](int half) -> const Weights& { return merged ? both : weights[half]; };
  const auto pooled = [&](int half, const VolumeSpectrum& first, const VolumeSpectrum& second) {
    VolumeSpectrum evidence = half == 0 ? first : second;
    if (merged) AddScaled(evidence, second, 1);
    return evidence;
  };

  Prior mean_prior = shrinker.LearnPrior({&means[0], &means[1]}, weights, sphere);
  for (float& precision : mean_prior.precision) precision *= kMeanPriorShare;
  for (int half = 0; half < bases; ++half) {
    next.halves[half].columns[0] =
        shrinker.Adaptive(pooled(half, means[0], means[1]), weights_of(half), mean_prior, sphere);
  }
  for (int half = 0; half < 2; ++half) {
    RemoveMean(shrinker, next.halves[half % bases].columns[0], weights[half], components[half]);
  }
  next.correlations = Match(shrinker, setting, mask, weights, both, components);

  const int count = next.correlations.size();
  std::vector<int> signal_bands(count);
#pragma omp parallel for schedule(dynamic)
  for (int j = 0; j < count; ++j) {
    const bool adaptive = next.correlations[j] >= kAdaptiveShare * setting.threshold;
    Prior prior;
    if (adaptive)
      prior = shrinker.LearnPrior({&components[0][j], &components[1][j]}, weights, mask);
    signal_bands[j] = prior.signal_band;
    for (int half = 0; half < bases; ++half) {
      const VolumeSpectrum evidence = pooled(half, components[0][j], components[1][j]);
      Map& map = next.halves[half].columns[j + 1];
      map = adaptive ? shrinker.Adaptive(evidence, weights_of(half), prior, mask)
                     : shrinker.Plain(evidence, weights_of(half), setting.plain_band, mask);
      ScaleToComponent(shrinker, weights_of(half),
                       sums[half].particles + (merged ? sums[1].particles : 0),
                       next.halves[half].contrast_variance, map);
    }
  }
  next.signal_band = std::ranges::max(signal_bands);
  return next;
}

void Resize(Basis& basis, int size) {
  for (Map& map : basis.columns)
    map = Resampled({basis.frame.size, 1, std::move(map)}, size).values;
  basis.frame.size = size;
}

}  // namespace thaw::subspace
