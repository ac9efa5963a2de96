#include "worker/stages/classify/update.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "worker/compute/spectrum.h"
#include "worker/imaging/reconstruction.h"
#include "worker/stages/classify/class_plane.h"

namespace thaw::classify {
namespace {

constexpr double kFirstBand = 6;
// The cost of a search grows with the cube of its band.
constexpr double kWidestSearchBand = 28;
// The search keeps this share of what the classes say about a particle's shift and turn.
constexpr double kKeptInformation = 0.9;
constexpr int kSpareShells = 3;
constexpr double kDamping = 0.03;
// Only what stands above this share of a class's peak counts as its mass.
constexpr float kMassLevel = 0.2F;
// A class with less of an even share than this makes way for half of the largest.
constexpr double kLeastShare = 0.15;
// Only the last iterations need every particle.
constexpr int kWholeIterations = 5;
constexpr int64_t kEarlyPerClass = 300, kFewestEarly = 2000;

int LastShell(const Plan& plan) { return (plan.layout.box_pixels - 1) / 2; }

int SizeFor(const Plan& plan, int band) {
  return std::min(plan.layout.box_pixels, FastFftSize(2 * band + 2));
}

// Turns a class's sums into its image.
class Averager {
 public:
  struct Average {
    Class whole;
    std::array<std::vector<float>, 2> halves;
    std::vector<double> power;  // By shell, in the units of the particles' transforms.
  };

  Averager(const Plan& plan, int size, int band)
      : size_(size),
        band_(band),
        power_scale_(std::pow(1.0 * plan.layout.box_pixels / size, 4)),
        plane_(plan.layout.box_pixels, size, band),
        fft_(size),
        mask_(size * size) {
    const double edge = std::max(2.0, 0.06 * size);
    for (int i = 0; i < size * size; ++i) {
      const int x = i % size - size / 2, y = i / size - size / 2;
      const double outside = (std::hypot(x, y) - plan.radius_boxes * size) / edge;
      mask_[i] = (1 + std::cos(kPi * std::clamp(outside, 0.0, 1.0))) / 2;
    }
  }

  // `centre`, in whole pixels, moves to the middle before the mask is applied.
  std::vector<float> Plain(const GridSums& sums, double damping, const Vector3& centre = {}) const {
    std::vector<float> image = plane_.Quotient(sums, damping);
    const int across = centre.x + size_, down = centre.y + size_;
    std::ranges::rotate(image, image.begin() + down % size_ * size_);
    for (auto row = image.begin(); row != image.end(); row += size_) {
      std::rotate(row, row + across % size_, row + size_);
    }
    double level = 0, area = 1e-9;
    for (size_t i = 0; i < image.size(); ++i) {
      level += (1 - mask_[i]) * image[i];
      area += 1 - mask_[i];
    }
    for (size_t i = 0; i < image.size(); ++i) image[i] = (image[i] - level / area) * mask_[i];
    return image;
  }

  // Each shell is filtered by the Wiener gain that the correlation of the halves implies.
  Average Regularised(const GridSums& first, const GridSums& second,
                      const Vector3& centre = {}) const {
    GridSums both = first;
    AddTo(second, both);
    const std::array<HalfSpectrum, 2> halves = {fft_.Forward(Plain(first, kDamping, centre)),
                                                fft_.Forward(Plain(second, kDamping, centre))};
    const std::vector<double> correlation = RingCorrelation(halves[0], halves[1]);
    Average average{{.resolution_shell = ResolutionShell(correlation, 1.0 / 3)}};
    const double last = ResolutionShell(correlation, 0.1) + 1;
    std::vector<double> gains(correlation.size());
    for (int shell = 0; shell <= std::min<double>(last, band_); ++shell) {
      const double frc = std::max(correlation[shell], 0.0);
      gains[shell] = (1 + kDamping) * 2 * frc / (1 + frc);
    }
    gains.push_back(0);
    const HalfSpectrum whole = Filtered(fft_.Forward(Plain(both, kDamping, centre)), gains);
    average.power = ShellPower(whole);
    for (double& power : average.power) power *= power_scale_;
    average.whole.image = ImageOf(whole);
    for (const int half : {0, 1}) average.halves[half] = ImageOf(Filtered(halves[half], gains));
    return average;
  }

 private:
  void ForEachFrequency(const auto& visit) const {
    for (int y = -(size_ / 2); y <= (size_ - 1) / 2; ++y) {
      for (int x = 0; x <= size_ / 2; ++x) visit(x, y, std::sqrt(x * x + y * y));
    }
  }

  // A ring holds few frequencies, so each borrows from its neighbours.
  std::vector<double> RingCorrelation(const HalfSpectrum& a, const HalfSpectrum& b) const {
    std::vector<double> products(band_ + 1), powers(band_ + 1, 1e-30);
    ForEachFrequency([&](int x, int y, double radius) {
      const int shell = std::lrint(radius);
      if (shell > band_) return;
      products[shell] += (a(x, y) * std::conj(b(x, y))).real();
      powers[shell] += (std::norm(a(x, y)) + std::norm(b(x, y))) / 2;
    });
    const auto at = [&](int shell) {
      shell = std::clamp(shell, 1, band_);
      return products[shell] / powers[shell];
    };
    std::vector<double> correlation(band_ + 1);
    for (int shell = 0; shell <= band_; ++shell) {
      correlation[shell] = (at(shell - 1) + 2 * at(shell) + at(shell + 1)) / 4;
    }
    return correlation;
  }

  HalfSpectrum Filtered(HalfSpectrum spectrum, const std::vector<double>& gains) const {
    ForEachFrequency([&](int x, int y, double radius) {
      spectrum(x, y) *= static_cast<float>(InterpolateShells(gains, radius));
    });
    return spectrum;
  }

  std::vector<float> ImageOf(const HalfSpectrum& spectrum) const {
    std::vector<float> image = fft_.Inverse(spectrum);
    for (float& value : image) value /= size_ * size_;
    return image;
  }

  int size_, band_;
  double power_scale_;
  ClassPlane plane_;
  ImageFft fft_;
  std::vector<float> mask_;
};

// In whole pixels from the middle. `sign` is that of protein.
Vector3 CentreOfMass(std::span<const float> image, int size, float sign) {
  const auto [darkest, brightest] = std::ranges::minmax(image);
  const float level = kMassLevel * (sign > 0 ? brightest : -darkest);
  Vector3 moment;
  float total = 1e-30F;
  for (int i = 0; i < size * size; ++i) {
    const int x = i % size - size / 2, y = i / size - size / 2;
    const float mass = std::max(0.0F, sign * image[i] - level);
    moment = moment + Vector3(x, y) * mass;
    total += mass;
  }
  return {std::round(moment.x / total), std::round(moment.y / total)};
}

// Nothing holds a class at its molecule's centre, and picks often favour one end.
void Centre(const Plan& plan, const Averager& averager, const Sums& sums, Model& model) {
  double skew = 0;
  for (const Class& one : model.classes) {
    for (const float value : one.image) skew += one.share * std::pow(value, 3);
  }
#pragma omp parallel for
  for (int number = 0; number < plan.classes; ++number) {
    Class& one = model.classes[number];
    const Vector3 centre = CentreOfMass(one.image, model.size, skew < 0 ? -1 : 1);
    const double share = one.share;
    one = averager.Regularised(sums.planes[2 * number], sums.planes[2 * number + 1], centre).whole;
    one.share = share;
    one.centre_angstrom = centre * plan.layout.pixel_angstrom;
  }
}

void SetBands(const Plan& plan, double wanted, Model& model) {
  model.search_band = std::min({wanted, kWidestSearchBand, 1.0 * LastShell(plan)});
  model.sum_band = model.iteration + 1 >= plan.iterations
                       ? LastShell(plan)
                       : std::min<int>(model.search_band + kSpareShells, LastShell(plan));
}

}  // namespace

int64_t ParticlesIn(const Plan& plan, int iteration) {
  if (iteration + kWholeIterations >= plan.iterations) return plan.layout.particles;
  return std::min(plan.layout.particles, std::max(kFewestEarly, kEarlyPerClass * plan.classes));
}

Model ModelForDealing(const Plan& plan) {
  return {.noise = plan.power.Noise({}),
          .shift_sigma_angstrom = plan.layout.box_angstrom() / 25,
          .search_band = kFirstBand,
          .sum_band = static_cast<int>(kFirstBand)};
}

Model FirstModel(const Plan& plan, const Sums& dealt) {
  Model model = ModelForDealing(plan);
  model.size = SizeFor(plan, model.sum_band);
  const Averager averager(plan, model.size, model.sum_band);
  for (int number = 0; number < plan.classes; ++number) {
    model.classes.push_back({averager.Plain(dealt.planes[2 * number], 0.3), 1.0 / plan.classes});
  }
  SetBands(plan, kFirstBand, model);
  return model;
}

Model NextModel(const Plan& plan, const Model& model, const Sums& sums) {
  Model next{.iteration = model.iteration + 1, .mean_log_evidence = model.mean_log_evidence};
  next.size =
      next.iteration == plan.iterations ? plan.layout.box_pixels : SizeFor(plan, model.sum_band);
  next.mean_log_evidence.push_back(sums.log_evidence / sums.particles);
  next.has_new_particles = ParticlesIn(plan, next.iteration) > ParticlesIn(plan, model.iteration);
  next.shift_sigma_angstrom = std::max(std::sqrt(sums.shift_squares_angstrom2 / sums.particles / 2),
                                       plan.layout.pixel_angstrom / 2);

  const Averager averager(plan, next.size, model.sum_band);
  std::vector<Averager::Average> averages(plan.classes);
#pragma omp parallel for
  for (int number = 0; number < plan.classes; ++number) {
    averages[number] = averager.Regularised(sums.planes[2 * number], sums.planes[2 * number + 1]);
    averages[number].whole.share = sums.members[number] / sums.particles;
  }
  std::vector<double> signal(model.sum_band + 1);
  for (const Averager::Average& average : averages) {
    next.classes.push_back(average.whole);
    for (size_t shell = 0; shell < signal.size(); ++shell) {
      signal[shell] += average.whole.share * average.power[shell];
    }
  }
  next.noise = plan.power.Noise(signal);
  SetBands(plan, std::max(kFirstBand, plan.power.InformativeBand(signal, kKeptInformation) + 1),
           next);

  if (next.iteration == plan.iterations) Centre(plan, averager, sums, next);
  if (next.iteration + kWholeIterations >= plan.iterations) return next;
  std::vector<int> order(plan.classes);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int number) { return sums.members[number]; });
  for (int low = 0, high = plan.classes - 1; low < high; ++low, --high) {
    Class &small = next.classes[order[low]], &large = next.classes[order[high]];
    if (small.share * plan.classes > kLeastShare) break;
    small.share = large.share = (small.share + large.share) / 2;
    small.image = averages[order[high]].halves[0];
    large.image = averages[order[high]].halves[1];
  }
  return next;
}

}  // namespace thaw::classify
