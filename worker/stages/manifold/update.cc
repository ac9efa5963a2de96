#include "worker/stages/manifold/update.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "worker/imaging/map_filters.h"

namespace thaw::manifold {
namespace {

// Shares of a shell's mean coverage and of the features' uncertainty. They shorten the step where
// the particles say little.
constexpr double kCoverageDamping = 0.05, kFeatureDamping = 0.1;
// Keeps the path straight across a stretch that has no particles.
constexpr double kFeatureRidge = 1e-3;
constexpr double kLeastContrastVariance = 1e-3;

// Calls visit(index, shell) for the voxels that slices can reach.
template <typename Visit>
void ForEachCovered(const Setting& setting, const Visit& visit) {
  const SliceGrid grid = setting.grid();
  std::vector<int> shells(3 * grid.radius * grid.radius + 1);
  for (size_t square = 0; square < shells.size(); ++square) {
    shells[square] = std::clamp<int>(std::lrint(std::sqrt(square) / grid.padding), 1, setting.band);
  }
  ForEachVoxel(grid, grid.radius + 1, [&](int index, int x, int y, int z) {
    visit(index, shells[x * x + y * y + z * z]);
  });
}

// The second moments of the expected features, for a particle of unit contrast.
Matrix FeatureMoments(const Tally& tally, int maps, bool damped) {
  Matrix moments(maps, maps);
  for (int i = 0; i < maps * maps; ++i) {
    moments.values[i] = std::lerp(tally.known[i], tally.total[i], damped ? kFeatureDamping : 0) /
                        (tally.known[0] + 1e-30);
  }
  for (int j = 1; j < maps && damped; ++j) moments(j, j) += kFeatureRidge;
  return moments;
}

float RealProduct(std::complex<float> a, std::complex<float> b) {
  return a.real() * b.real() + a.imag() * b.imag();
}

// Cuts spectra to the mask, over the grid's whole period.
class Masker {
 public:
  explicit Masker(const Setting& setting)
      : fft_(FastFftSize(2 * setting.grid().radius + 2), setting.grid().radius) {
    const int size = fft_.size(), middle = size / 2, side = setting.mask.size;
    std::vector<int> voxels(size);
    for (int i = 0; i < size; ++i) {
      voxels[i] = std::lround((i - middle) * Setting::kPadding * side / size) + side / 2;
      if (voxels[i] >= side) voxels[i] = -1;
    }
    mask_.reserve(size * size * size);
    for (const int z : voxels) {
      for (const int y : voxels) {
        for (const int x : voxels) {
          mask_.push_back(std::min({x, y, z}) < 0 ? 0
                                                  : setting.mask.values[(z * side + y) * side + x]);
        }
      }
    }
  }

  VolumeSpectrum Inside(const VolumeSpectrum& spectrum) const {
    std::vector<float> map = fft_.Inverse(spectrum);
#pragma omp simd
    for (size_t i = 0; i < map.size(); ++i) map[i] *= mask_[i];
    return fft_.Forward(map);
  }

 private:
  VolumeFft fft_;
  std::vector<float> mask_;
};

// Least squares of the other half on a half's inner and outer parts.
struct ShellFit {
  std::array<float, 2> Gains(bool inner_only) const {
    const double determinant = inner2 * outer2 * 1.0001 - mixed * mixed + 1e-30;
    const double outer_gain =
        inner_only ? 0
                   : std::clamp((inner2 * outer_pull - mixed * inner_pull) / determinant, 0.0, 1.0);
    const double inner_gain = (inner_pull - outer_gain * mixed) / (inner2 + 1e-30);
    return {static_cast<float>(std::clamp(inner_gain, 0.0, 1.0)), static_cast<float>(outer_gain)};
  }

  double inner2 = 0, mixed = 0, outer2 = 0, inner_pull = 0, outer_pull = 0;
  double shared = 0;  // The product of the two inner parts, twice.
};

// Filters one map's two versions, and returns their correlation within the mask beforehand.
double FilterPair(const Setting& setting, const Masker& masker, std::span<const float> coverage,
                  bool inner_only, std::array<VolumeSpectrum*, 2> maps) {
  const std::array inner = {masker.Inside(*maps[0]), masker.Inside(*maps[1])};
  std::vector<ShellFit> fits(setting.band + 1);
  ForEachCovered(setting, [&](int i, int shell) {
    ShellFit& fit = fits[shell];
    for (int half = 0; half < 2 && coverage[i] > 0; ++half) {
      const std::complex<float> in = inner[half][i], out = (*maps[half])[i] - in;
      const std::complex<float> other = inner_only ? inner[1 - half][i] : (*maps[1 - half])[i];
      fit.inner2 += coverage[i] * std::norm(in);
      fit.mixed += coverage[i] * RealProduct(in, out);
      fit.outer2 += coverage[i] * std::norm(out);
      fit.inner_pull += coverage[i] * RealProduct(in, other);
      fit.outer_pull += coverage[i] * RealProduct(out, other);
      fit.shared += coverage[i] * RealProduct(in, inner[1 - half][i]);
    }
  });
  std::vector<std::array<float, 2>> gains(fits.size());
  double shared = 0, power = 1e-30;
  for (size_t shell = 1; shell < fits.size(); ++shell) {
    gains[shell] = fits[shell].Gains(inner_only);
    const double weight = std::pow(setting.emphasis[shell], 4) * (shell <= setting.view_band);
    shared += weight * fits[shell].shared;
    power += weight * fits[shell].inner2;
  }
  for (int half = 0; half < 2; ++half) {
    VolumeSpectrum filtered(inner[half].size());
    ForEachCovered(setting, [&](int i, int shell) {
      const std::complex<float> in = inner[half][i];
      filtered[i] = gains[shell][0] * in + gains[shell][1] * ((*maps[half])[i] - in);
    });
    *maps[half] = std::move(filtered);
  }
  return shared / power;
}

// Between the halves, so that their noise adds nothing.
Matrix InnerProducts(std::span<const Maps> halves, std::span<const float> coverage) {
  const int count = halves[0].size();
  Matrix products(count, count);
#pragma omp parallel for
  for (int pair = 0; pair < count * count; ++pair) {
    const std::complex<float>*a = halves[0][pair / count].data(),
          *b = halves[1][pair % count].data();
    float sum = 0;
#pragma omp simd reduction(+ : sum)
    for (size_t i = 0; i < coverage.size(); ++i) sum += coverage[i] * RealProduct(a[i], b[i]);
    products.values[pair] = sum;
  }
  const Matrix turned = products.Transposed();
  for (int i = 0; i < count * count; ++i)
    products.values[i] = (products.values[i] + turned.values[i]) / 2;
  return products;
}

// The share of map `last` that those before it cannot make. Faint ones count for little.
double NoveltyOf(const Matrix& products, int last) {
  const double own = products(last, last);
  if (own <= 0) return 0;
  Matrix earlier(last, last), shared(last, 1);
  for (int j = 0; j < last; ++j) {
    for (int k = 0; k < last; ++k) earlier(j, k) = products(j, k);
    earlier(j, j) = std::abs(earlier(j, j)) * 1.01 + 0.05 * own;
    shared(j, 0) = products(j, last);
  }
  return 1 - (shared.Transposed() * Inverted(earlier) * shared)(0, 0) / own;
}

void UpdatePopulation(const Tally& tally, Model& model) {
  const double count = tally.fitting;
  for (size_t g = 0; g < model.prior.size(); ++g) model.prior[g] = (tally.shares[g] + 1e-9) / count;
  for (size_t shell = 1; shell < tally.noise.size(); ++shell) {
    if (tally.noise[shell] > 0) model.noise[shell] = tally.noise[shell] / tally.noise_weight[shell];
  }
  Population& population = model.population;
  const double mean = tally.free_contrast / count;
  population.contrast_variance =
      std::clamp((tally.free_contrast2 - tally.error2) / (count * mean * mean + 1e-30) - 1,
                 kLeastContrastVariance, 1.0);
  population.misfit = tally.misfit / count;
  population.misfit_deviation =
      std::sqrt(std::max(1e-12, tally.misfit2 / count - std::pow(population.misfit, 2)));
}

}  // namespace

Estimate::Estimate(const Setting& setting, Sums sums, const Maps& scored_by)
    : tally(std::move(sums.tally)), coverage(std::move(sums.coverage)) {
  // The mean over the covered voxels, as each particle meets them.
  std::vector<double> squares(setting.band + 1), totals(squares.size(), 1e-30);
  ForEachCovered(setting, [&](int i, int shell) {
    squares[shell] += coverage[i] * coverage[i];
    totals[shell] += coverage[i];
  });
  Maps steps = std::move(sums.gradient);
  ForEachCovered(setting, [&](int i, int shell) {
    if (coverage[i] <= 0) return;
    const float factor = 1 / (coverage[i] + kCoverageDamping * squares[shell] / totals[shell]);
    for (VolumeSpectrum& step : steps) step[i] *= factor;
  });
  // (old · known + steps) · damped⁻¹: what is unknown shrinks to zero, not to the other half.
  const int count = steps.size();
  const Matrix inverse = Inverted(FeatureMoments(tally, count, true));
  Matrix mixing(2 * count, count, inverse.values);
  const Matrix kept = FeatureMoments(tally, count, false) * inverse;
  mixing.values.insert(mixing.values.end(), kept.values.begin(), kept.values.end());
  steps.insert(steps.end(), scored_by.begin(), scored_by.end());
  maps = Mixed(steps, mixing);
}

Matrix Update(const Setting& setting, std::span<const Estimate, 2> halves, bool keep_maps,
              Model& model) {
  const int count = model.lattice.maps();
  Tally tally = halves[0].tally;
  tally.Add(halves[1].tally);
  UpdatePopulation(tally, model);
  std::vector<float> coverage(halves[0].coverage.size());
  for (size_t i = 0; i < coverage.size(); ++i) {
    coverage[i] = (halves[0].coverage[i] + halves[1].coverage[i]) / tally.known[0];
  }
  // The plane z = 0 holds each frequency twice.
  for (int i = 0; i < setting.grid().plane(); ++i) coverage[i] /= 2;

  subspace::Root root = subspace::Cholesky(FeatureMoments(tally, count, true));
  std::vector<Maps> white = {Mixed(halves[0].maps, root.lower), Mixed(halves[1].maps, root.lower)};
  const Masker masker(setting);
  std::vector<double> correlations(count);
#pragma omp parallel for schedule(dynamic)
  for (int j = 0; j < count; ++j) {
    correlations[j] = FilterPair(setting, masker, coverage, setting.focused && j > 0,
                                 {&white[0][j], &white[1][j]});
  }
  const Matrix products = InnerProducts(white, coverage);
  for (int axis = 0; axis < model.lattice.dimensions; ++axis) {
    const int map = Lattice::kLinearMaps[axis];
    model.correlations[axis] = correlations[map];
    model.signals[axis] = products(map, map);
    if (axis == 1) model.novelty = NoveltyOf(products, map);
  }
  if (keep_maps) return InnerProducts(model.halves, coverage);
  // The maps take over the mean contrast.
  for (double& value : root.inverse.values) value *= tally.contrast / tally.fitting;
  model.halves = {Mixed(white[0], root.inverse), Mixed(white[1], root.inverse)};
  return root.inverse.Transposed() * products * root.inverse;
}

}  // namespace thaw::manifold
