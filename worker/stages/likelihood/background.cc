// With g and H the back-projected residuals and weights, and x₀ the present background, x minimises
//
//   Σ H |x − x₀|² − 2 Re ḡ (x − x₀) + Σ |w|²,    x = mask · (S w)
//
// over the frequencies, where S² is the power per shell on which the half sets agree.

#include "worker/stages/likelihood/background.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "proto/status_macros.h"
#include "worker/imaging/map_filters.h"
#include "worker/imaging/reconstruction.h"
#include "worker/imaging/symmetry.h"
#include "worker/stages/likelihood/search_plan.h"

namespace thaw::likelihood {
namespace {

constexpr int kSide = ModelFit::kBackgroundVoxels;
constexpr double kBackgroundBand = 2.5;  // In units of the search's first.
// The mask falls from 1 to 0 between these shares of the models' typical density.
constexpr float kFreeLevel = 0.15F, kTakenLevel = 0.5F;
constexpr double kAgreementDeviations = 5;
constexpr double kLeastShare = 0.003;
constexpr int kSolverSteps = 20;
// Poses and contrasts take up part of any residual, so a step goes this much further.
constexpr float kOverRelaxation = 1.5F;
// The background reaches where its local amplitude is so many times that of most of the box.
constexpr float kEmptyLevel = 2, kOccupiedLevel = 3;

// 1 where no model has density, within the box's sphere.
absl::StatusOr<std::vector<float>> FreeSpace(const Models& models, const Survey& survey,
                                             std::span<const int> listed, double box_angstrom) {
  constexpr int kRadius = kSide / 2 - 1;
  const VolumeFft fft(kSide, kRadius);
  const SliceGrid& grid = fft.grid();
  std::vector<float> mask = SphereMask(kSide, 1).values;
  for (size_t i = 0; i < listed.size(); i += i + 3 < listed.size() ? 2 : 1) {
    THAW_ASSIGN_OR_RETURN(const auto body, LoadBody(models, survey, listed[i]));
    const auto values = Transform(*body, {box_angstrom, {kRadius, kRadius, kRadius}});
    VolumeSpectrum spectrum(grid.voxels());
    ForEachVoxel(grid, kRadius, [&](int index, int x, int y, int z) {
      const int sign = x < 0 ? -1 : 1;
      const std::complex<float> value =
          values[((sign * z + kRadius) * grid.side() + sign * y + kRadius) * (kRadius + 1) +
                 sign * x];
      const float taper = std::exp(-4.0F * (x * x + y * y + z * z) / (kRadius * kRadius));
      spectrum[index] = (x < 0 ? std::conj(value) : value) * taper;
    });
    const std::vector<float> density = fft.Inverse(spectrum);
    double squares = 0, cubes = 0;
    for (const double value : density) squares += value * value, cubes += value * value * value;
    for (size_t voxel = 0; voxel < mask.size(); ++voxel) {
      const float level = density[voxel] * squares / cubes;
      mask[voxel] =
          std::clamp((kTakenLevel - level) / (kTakenLevel - kFreeLevel), 0.0F, mask[voxel]);
    }
  }
  return mask;
}

absl::StatusOr<std::array<GridSums, 2>> BackProjectHalves(
    const SliceFrequencies& frequencies, const SliceGrid& grid, std::span<const Rotation> group,
    std::span<const Leftover* const> particles) {
  std::vector<SliceSample> samples;
  std::vector<Insertion> insertions;
  for (int i = 0; i < std::ssize(particles); ++i) {
    samples.insert(samples.end(), particles[i]->samples.begin(), particles[i]->samples.end());
    for (const Rotation& member : group) {
      insertions.push_back({i, i % 2, 1.0F / group.size(), particles[i]->rotation * member});
    }
  }
  THAW_ASSIGN_OR_RETURN(const auto projector, BackProjection::OnCpu().Start(frequencies, grid, 2));
  THAW_RETURN_IF_ERROR(projector->Add(samples, insertions));
  std::array<GridSums, 2> halves;
  for (int half = 0; half < 2; ++half) {
    THAW_ASSIGN_OR_RETURN(halves[half], projector->Take(half));
    CompleteCentralPlane(grid, halves[half]);
  }
  return halves;
}

class BackgroundSolver {
 public:
  BackgroundSolver(const SliceFrequencies& frequencies, std::vector<float> mask,
                   std::span<const float> present)
      : band_(frequencies.band),
        fft_(kSide, SliceGrid::Covering(band_, 1).radius),
        mask_(std::move(mask)),
        present_(present.empty() ? VolumeSpectrum(grid().voxels()) : fft_.Forward(present)),
        weight_(grid().voxels()),
        target_(grid().voxels()),
        deviation_(grid().radius + 1) {}

  const SliceGrid& grid() const { return fft_.grid(); }

  // Returns whether the halves agree on anything.
  bool Learn(const std::array<GridSums, 2>& halves) {
    std::ranges::fill(weight_, 0);
    std::ranges::fill(target_, 0);
    std::vector<double> count(deviation_.size()), mean_weight(deviation_.size());
    ForEach([&](int index, int shell) {
      for (const GridSums& half : halves) {
        weight_[index] += half[index].weight;
        target_[index] += kOverRelaxation * std::complex(half[index].real, half[index].imaginary);
      }
      target_[index] += weight_[index] * present_[index];
      mean_weight[shell] += (weight_[index] - mean_weight[shell]) / ++count[shell];
    });
    std::array<VolumeSpectrum, 2> maps;
    for (int half = 0; half < 2; ++half) {
      maps[half] = present_;
      ForEach([&](int index, int shell) {
        const VoxelSum& sum = halves[half][index];
        maps[half][index] += kOverRelaxation * std::complex(sum.real, sum.imaginary) /
                             static_cast<float>(sum.weight + 0.1 * mean_weight[shell] + 1e-30);
      });
      maps[half] = Masked(maps[half]);
    }
    const int last = band_;
    const std::vector<double> cross = ShellProducts(grid(), maps[0], maps[1], last);
    const std::vector<double> first = ShellProducts(grid(), maps[0], maps[0], last);
    const std::vector<double> second = ShellProducts(grid(), maps[1], maps[1], last);
    const double coverage =
        std::inner_product(mask_.begin(), mask_.end(), mask_.begin(), 0.0) / mask_.size();
    double agreement = 0, freedom = 0, deviations = 0;
    for (int shell = 1; shell <= last; ++shell) {
      const double points = 2 * count[shell] * coverage;
      agreement += points * cross[shell] / std::sqrt(first[shell] * second[shell] + 1e-300);
      freedom += points;
      deviations = std::max(deviations, agreement / std::sqrt(freedom + 1e-9));
      deviation_[shell] = std::sqrt(std::max(cross[shell], 0.0) / (points + 1e-9));
    }
    deviation_[0] = deviation_[1];
    return deviations > kAgreementDeviations;
  }

  // Narrows the mask to where a solution stands out of its own noise.
  void Confine(const VolumeSpectrum& solution) {
    Volume power{kSide, 1, fft_.Inverse(solution)};
    for (float& value : power.values) value *= value;
    power = Blurred(power, 0.6 * kSide / band_);
    std::vector<float> free;
    for (size_t i = 0; i < mask_.size(); i += 7) {
      if (mask_[i] > 0.9F) free.push_back(power.values[i]);
    }
    if (free.empty()) return;
    std::ranges::nth_element(free, free.begin() + free.size() / 2);
    const float noise = std::max(free[free.size() / 2], 1e-3F * std::ranges::max(power.values));
    for (size_t i = 0; i < mask_.size(); ++i) {
      const float level = std::sqrt(std::max(power.values[i], 0.0F) / noise);
      mask_[i] *= std::clamp((level - kEmptyLevel) / (kOccupiedLevel - kEmptyLevel), 0.0F, 1.0F);
    }
  }

  // Preconditioned conjugate gradients, on w.
  VolumeSpectrum Solve() const {
    const auto deviation = [&](int /*index*/, int shell) { return deviation_[shell]; };
    const auto weight = [&](int index, int /*shell*/) { return weight_[index]; };
    const auto preconditioner = [&](int index, int shell) {
      return 1 / (1 + weight_[index] * deviation_[shell] * deviation_[shell]);
    };
    const auto density = [&](const VolumeSpectrum& w) { return Masked(Times(w, deviation)); };
    const auto adjoint = [&](const VolumeSpectrum& x) { return Times(Masked(x), deviation); };
    VolumeSpectrum solution(target_.size()), left = adjoint(target_);
    VolumeSpectrum direction = Times(left, preconditioner);
    double size = Product(left, direction);
    for (int step = 0; step < kSolverSteps && size > 0; ++step) {
      const VolumeSpectrum image = Plus(direction, 1, adjoint(Times(density(direction), weight)));
      const double length = size / Product(direction, image);
      solution = Plus(solution, length, direction);
      left = Plus(left, -length, image);
      const VolumeSpectrum scaled = Times(left, preconditioner);
      const double previous = std::exchange(size, Product(left, scaled));
      direction = Plus(scaled, size / previous, direction);
    }
    return Times(density(solution), [](int, int) { return 1.0F; });
  }

  BackgroundFit Describe(const VolumeSpectrum& spectrum, double signal2) const {
    const auto power = [&](const VolumeSpectrum& x) {
      return Product(x, Times(x, [&](int index, int) { return weight_[index]; })) / signal2;
    };
    return {fft_.Inverse(spectrum), power(spectrum), power(Plus(spectrum, -1, present_))};
  }

 private:
  void ForEach(const auto& visit) const {
    ForEachVoxel(grid(), band_,
                 [&](int index, int x, int y, int z) { visit(index, ShellOf(grid(), x, y, z)); });
  }

  // Zero beyond the band.
  VolumeSpectrum Times(const VolumeSpectrum& a, const auto& factor) const {
    VolumeSpectrum product(a.size());
    ForEach([&](int index, int shell) { product[index] = a[index] * factor(index, shell); });
    return product;
  }

  static VolumeSpectrum Plus(VolumeSpectrum a, float factor, const VolumeSpectrum& b) {
    for (size_t i = 0; i < a.size(); ++i) a[i] += factor * b[i];
    return a;
  }

  double Product(const VolumeSpectrum& a, const VolumeSpectrum& b) const {
    double sum = 0;
    for (int i = 0; i < std::ssize(a); ++i) {
      sum += (i < grid().plane() ? 1 : 2) * (a[i] * std::conj(b[i])).real();
    }
    return sum;
  }

  VolumeSpectrum Masked(const VolumeSpectrum& spectrum) const {
    std::vector<float> map = fft_.Inverse(spectrum);
    for (size_t i = 0; i < map.size(); ++i) map[i] *= mask_[i];
    return fft_.Forward(map);
  }

  double band_;  // In cycles per box.
  VolumeFft fft_;
  std::vector<float> mask_;
  VolumeSpectrum present_;
  std::vector<float> weight_;
  VolumeSpectrum target_;         // g + H x₀.
  std::vector<float> deviation_;  // S.
};

}  // namespace

SliceFrequencies BackgroundFrequencies(const Settings& settings, const Survey& survey,
                                       double band_per_angstrom) {
  const double band = std::min(kBackgroundBand * CoarseBand(survey), band_per_angstrom);
  return {settings.box_pixels,
          std::min(band * settings.box_pixels * settings.pixel_angstrom, 0.4 * kSide), false};
}

absl::StatusOr<BackgroundFit> FitBackground(const Settings& settings, const Models& models,
                                            const Survey& survey, std::span<const int> listed,
                                            const SliceFrequencies& frequencies,
                                            std::span<const Leftover* const> particles) {
  THAW_ASSIGN_OR_RETURN(const std::vector<Rotation> group, PointGroup(settings.symmetry));
  THAW_ASSIGN_OR_RETURN(
      std::vector<float> mask,
      FreeSpace(models, survey, listed, settings.box_pixels * settings.pixel_angstrom));
  BackgroundSolver solver(frequencies, std::move(mask), survey.fit.background);
  THAW_ASSIGN_OR_RETURN(const auto halves,
                        BackProjectHalves(frequencies, solver.grid(), group, particles));
  if (solver.Learn(halves)) {
    solver.Confine(solver.Solve());
    solver.Learn(halves);
    double signal2 = 0;
    for (const Leftover* particle : particles) signal2 += particle->signal2;
    BackgroundFit fit = solver.Describe(solver.Solve(), signal2);
    if (fit.share > kLeastShare) return fit;
  }
  return BackgroundFit{.change = survey.fit.background.empty() ? 0.0 : 1.0};
}

}  // namespace thaw::likelihood
