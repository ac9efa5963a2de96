#include "worker/stages/landscape/density.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "worker/compute/symmetric.h"

namespace thaw::landscape {
namespace {

constexpr double kMaxCells = 300000;
constexpr int kMaxSide = 200;
constexpr double kCellsPerWidth = 3;  // Where the grid can afford it.
constexpr double kTailShare = 0.002;  // At each end of an axis, outside the grid.
// The smoothing is at least this wide, in errors and in Scott's bandwidths.
constexpr double kWidthInErrors = 0.35;
constexpr double kWidthInBandwidths = 0.5;
constexpr double kLeastWidthInCells = 0.6;
// Errors more correlated than this are not taken as independent: the grid turns to their axes.
constexpr double kLargestCorrelation = 0.15;
constexpr int kMaxClasses = 4;
constexpr int kMaxIterations = 512;
// Doubling the steps must gain this many nats a particle, over the root of their number.
constexpr double kLeastGain = 0.3;
// In particles. It keeps a stray one from ruling the likelihood, and the weights from denormals.
constexpr float kLeastCount = 1e-7F;

using Matrix = std::vector<double>;

Matrix Scatter(const PointSet& points) {
  const int size = points.dimensions();
  const auto mean = [&](int a) {
    return std::reduce(points.axis(a), points.axis(a) + points.size(), 0.0) / points.size();
  };
  Matrix scatter(size * size);
  for (int a = 0; a < size; ++a) {
    for (int b = 0; b <= a; ++b) {
      const double mean_a = mean(a), mean_b = mean(b);
      double sum = 0;
      for (int i = 0; i < points.size(); ++i) {
        sum += (points.axis(a)[i] - mean_a) * (points.axis(b)[i] - mean_b);
      }
      scatter[a * size + b] = scatter[b * size + a] = sum / points.size();
    }
  }
  return scatter;
}

// aᵀ · matrix · b
template <typename Entries>
double Form(const std::vector<double>& a, const Entries& matrix, const std::vector<double>& b) {
  double sum = 0;
  for (size_t i = 0; i < a.size(); ++i) {
    for (size_t j = 0; j < b.size(); ++j) sum += a[i] * matrix[i * b.size() + j] * b[j];
  }
  return sum;
}

// The coordinates' own axes, or their leading principal ones if there are too many.
std::vector<std::vector<double>> ChooseAxes(const Embedding& embedding) {
  const int size = embedding.dimensions();
  std::vector<std::vector<double>> axes(size, std::vector<double>(size));
  for (int a = 0; a < size; ++a) axes[a][a] = 1;
  if (size > kGridDimensions) {
    axes = EigenSystemOf(Scatter(embedding.best)).vectors;
    axes.resize(kGridDimensions);
  }
  Matrix total(size * size);
  for (size_t i = 0; i < embedding.covariances.size(); ++i) {
    total[i % total.size()] += embedding.covariances[i];
  }
  Matrix errors;
  bool correlated = false;
  for (const std::vector<double>& a : axes) {
    for (const std::vector<double>& b : axes) {
      errors.push_back(Form(a, total, b));
      const double limit = kLargestCorrelation * std::sqrt(Form(a, total, a) * Form(b, total, b));
      correlated |= &a != &b && std::abs(errors.back()) > limit;
    }
  }
  if (!correlated) return axes;
  std::vector<std::vector<double>> turned;
  for (const std::vector<double>& mix : EigenSystemOf(errors).vectors) {
    std::vector<double>& axis = turned.emplace_back(size);
    for (size_t k = 0; k < mix.size(); ++k) {
      for (int i = 0; i < size; ++i) axis[i] += mix[k] * axes[k][i];
    }
  }
  return turned;
}

// A particle along the grid's axes.
struct Sighting {
  Place place;
  Place variances;
};

// Sets the grid's extent and steps, and the smoothing.
absl::Status LayOut(std::span<const Sighting> sightings, Density& density) {
  Grid& grid = density.grid;
  const int dimensions = grid.axes.size();
  Place spans{};
  for (int a = 0; a < dimensions; ++a) {
    std::vector<double> along(sightings.size());
    std::ranges::transform(sightings, along.begin(), [&](const Sighting& s) { return s.place[a]; });
    std::ranges::sort(along);
    const auto quantile = [&](double share) {
      return along[std::lround(share * (along.size() - 1))];
    };
    grid.first.push_back(quantile(kTailShare));
    spans[a] = quantile(1 - kTailShare) - quantile(kTailShare);
    for (const Sighting& sighting : sightings) density.error[a] += sighting.variances[a];
    density.error[a] = std::sqrt(density.error[a] / sightings.size());
    const double deviation = (quantile(0.95) - quantile(0.05)) / 3.29;
    density.smoothing[a] =
        std::max(kWidthInErrors * density.error[a],
                 kWidthInBandwidths * deviation * std::pow(along.size(), -1.0 / (dimensions + 4)));
  }
  const double widest = std::ranges::max(spans);
  if (widest < 1e-12) return absl::InvalidArgumentError("The coordinates hardly vary");
  Place sides{};
  double cells = 1;
  for (int a = 0; a < dimensions; ++a) {
    density.smoothing[a] = std::max(density.smoothing[a], widest / kMaxSide);
    grid.first[a] -= 2 * density.smoothing[a];
    spans[a] += 4 * density.smoothing[a];
    cells *= sides[a] =
        std::min<double>(kMaxSide, kCellsPerWidth * spans[a] / density.smoothing[a]);
  }
  for (int a = 0; a < dimensions; ++a) {
    const double shrink = std::min(1.0, std::pow(kMaxCells / cells, 1.0 / dimensions));
    grid.sizes.push_back(std::max<int>(3, sides[a] * shrink));
    grid.steps.push_back(spans[a] / (grid.sizes[a] - 1));
    density.smoothing[a] = std::max(density.smoothing[a], kLeastWidthInCells * grid.steps[a]);
  }
  return absl::OkStatus();
}

struct ErrorClass {
  float share;
  Blur blur;  // From the cells' weights to the chance of being seen in each cell.
  std::array<std::vector<float>, 2> counts;  // By half.
};

std::vector<ErrorClass> Classes(std::span<const Sighting> sightings, const Density& density) {
  const Grid& grid = density.grid;
  std::vector<std::pair<double, int>> order(sightings.size());
  for (size_t i = 0; i < sightings.size(); ++i) {
    order[i].second = i;
    for (int a = 0; a < grid.dimensions(); ++a) {
      order[i].first += sightings[i].variances[a] / std::pow(density.smoothing[a], 2);
    }
  }
  std::ranges::sort(order);
  // One more for each factor of 1.5 in variance.
  const double spread =
      (order[order.size() * 19 / 20].first + 1) / (order[order.size() / 20].first + 1);
  const int count = std::min<int>(kMaxClasses, 1 + std::log(spread) / std::log(1.5));
  std::vector<ErrorClass> classes;
  for (int c = 0; c < count; ++c) {
    const size_t first = order.size() * c / count, end = order.size() * (c + 1) / count;
    std::array<std::vector<float>, 2> counts;
    counts.fill(std::vector<float>(grid.cells()));
    Place widths{};
    for (size_t i = first; i < end; ++i) {
      const Sighting& sighting = sightings[order[i].second];
      for (int a = 0; a < grid.dimensions(); ++a)
        widths[a] += sighting.variances[a] / (end - first);
      // By a hash, since rows may be ordered in any way.
      const int half = order[i].second * 0x9E3779B97F4A7C15 >> 63;
      if (const int cell = grid.CellOf(sighting.place); cell >= 0) ++counts[half][cell];
    }
    for (int a = 0; a < grid.dimensions(); ++a) {
      widths[a] = std::sqrt(widths[a] + std::pow(grid.steps[a], 2) / 12);
    }
    classes.push_back({1.0F / count, Blur(grid, widths), std::move(counts)});
  }
  return classes;
}

// One half's iteration.
class Unblurring {
 public:
  Unblurring(std::span<const ErrorClass> classes, int half)
      : classes_(classes),
        half_(half),
        weights_(classes[0].counts[0].size(), 1),
        seen_(weights_.size()) {
    for (const ErrorClass& one : classes) {
      work_.assign(weights_.size(), one.share);
      one.blur.Apply(work_, scratch_);
      for (size_t i = 0; i < seen_.size(); ++i) seen_[i] += work_[i];
    }
  }

  const std::vector<float>& weights() const { return weights_; }

  void Step() {
    factors_.assign(weights_.size(), 0);
    for (const ErrorClass& one : classes_) {
      work_ = weights_;
      one.blur.Apply(work_, scratch_);
      const float* counts = one.counts[half_].data();
#pragma omp simd
      for (size_t i = 0; i < work_.size(); ++i) work_[i] = counts[i] / (work_[i] + kLeastCount);
      one.blur.Apply(work_, scratch_);
#pragma omp simd
      for (size_t i = 0; i < work_.size(); ++i) factors_[i] += work_[i];
    }
#pragma omp simd
    for (size_t i = 0; i < weights_.size(); ++i) {
      weights_[i] = weights_[i] * factors_[i] / seen_[i] + kLeastCount * 1e-3F;
    }
  }

  // Of the other half, but for a constant: the steps keep the expected total at the counted one.
  double LogLikelihood() {
    double sum = 0;
    for (const ErrorClass& one : classes_) {
      work_ = weights_;
      one.blur.Apply(work_, scratch_);
      const std::vector<float>& counts = one.counts[1 - half_];
      for (size_t i = 0; i < work_.size(); ++i) {
        if (counts[i] > 0) sum += counts[i] * std::log(work_[i] + 1.0 / work_.size());
      }
    }
    return sum;
  }

 private:
  std::span<const ErrorClass> classes_;
  int half_;
  std::vector<float> weights_;  // In particles.
  std::vector<float> seen_;     // The chance that a cell's particles land on the grid.
  std::vector<float> work_, scratch_, factors_;
};

std::vector<float> SmoothedShares(std::vector<float> counts, const Density& density) {
  std::vector<float> scratch;
  Blur(density.grid, density.smoothing).Apply(counts, scratch);
  const double total = std::reduce(counts.begin(), counts.end(), 0.0);
  for (float& count : counts) count /= total;
  return counts;
}

// Half the halves' relative difference is the error of their mean.
double Disagreement(std::span<const float> first, std::span<const float> second) {
  double squares = 0;
  for (size_t i = 0; i < first.size(); ++i) {
    const double mean = (first[i] + second[i]) / 2;
    if (mean > 0) squares += std::pow((first[i] - second[i]) / 2, 2) / mean;
  }
  return std::sqrt(squares);
}

}  // namespace

absl::StatusOr<Density> Deconvolve(const Embedding& embedding,
                                   absl::FunctionRef<bool(double)> proceed) {
  Density density{.grid = {.axes = ChooseAxes(embedding)}};
  const Grid& grid = density.grid;
  std::vector<Sighting> sightings(embedding.size());
  for (int i = 0; i < embedding.size(); ++i) {
    sightings[i].place = grid.Project(embedding.unbiased.Point(i));
    for (size_t a = 0; a < grid.axes.size() && !embedding.covariances.empty(); ++a) {
      sightings[i].variances[a] =
          std::max(0.0, Form(grid.axes[a], embedding.Covariance(i), grid.axes[a]));
    }
  }
  THAW_RETURN_IF_ERROR(LayOut(sightings, density));
  const std::vector<ErrorClass> classes = Classes(sightings, density);

  std::array halves = {Unblurring(classes, 0), Unblurring(classes, 1)};
  std::array<std::vector<float>, 2> kept;
  double likelihood = -INFINITY;
  for (int goal = 2; goal <= kMaxIterations; goal *= 2) {
    std::array<double, 2> scores{};
#pragma omp parallel for
    for (int half = 0; half < 2; ++half) {
      for (int step = density.iterations; step < goal; ++step) halves[half].Step();
      scores[half] = halves[half].LogLikelihood();
    }
    const double gain = scores[0] + scores[1] - likelihood;
    likelihood = scores[0] + scores[1];
    if (gain < 0) break;
    density.iterations = goal;
    kept = {halves[0].weights(), halves[1].weights()};
    if (gain < kLeastGain * std::sqrt(embedding.size())) break;
    if (!proceed(std::log(goal) / std::log(kMaxIterations))) return absl::CancelledError();
  }
  std::vector<float> weights(grid.cells());
  std::ranges::transform(kept[0], kept[1], weights.begin(), std::plus());
  density.shares = SmoothedShares(weights, density);
  density.noise_kt =
      Disagreement(SmoothedShares(kept[0], density), SmoothedShares(kept[1], density));

  std::ranges::fill(weights, 0);
  for (const ErrorClass& one : classes) {
    for (size_t i = 0; i < weights.size(); ++i) weights[i] += one.counts[0][i] + one.counts[1][i];
  }
  density.raw_shares = SmoothedShares(std::move(weights), density);
  return density;
}

std::vector<float> FreeEnergy(std::span<const float> shares) {
  const float largest = std::ranges::max(shares);
  std::vector<float> energy(shares.size());
  std::ranges::transform(shares, energy.begin(), [&](float share) {
    return std::min(kCeilingKt, std::log(largest / share));
  });
  return energy;
}

std::vector<float> Marginal(const Grid& grid, std::span<const float> shares, int first,
                            int second) {
  std::vector<float> sums(grid.sizes[first] * grid.sizes[second]);
  for (size_t cell = 0; cell < shares.size(); ++cell) {
    sums[grid.Along(first, cell) * grid.sizes[second] + grid.Along(second, cell)] += shares[cell];
  }
  return sums;
}

}  // namespace thaw::landscape
