#include "worker/stages/subspace/relaxation.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "worker/imaging/map_filters.h"
#include "worker/imaging/symmetry.h"
#include "worker/io/rotations.h"
#include "worker/physics/orientation_prior.h"
#include "worker/stages/subspace/algebra.h"

namespace thaw::subspace {
namespace {

constexpr int kHighestOrder = 12;
constexpr int kSymmetryTestSize = 32;
// A turn is a symmetry if it changes the map by less than this share of what half the turn does.
constexpr double kMostAsymmetry = 0.05;
// And half the turn must change this share of the map, or a ring would have every symmetry.
constexpr double kLeastAnisotropy = 0.02;

constexpr int kTrialSteps = 12, kRelaxingSteps = 40;
constexpr int kRelaxingBlock = 256;  // Sums go block by block, whatever the number of threads.
constexpr double kAgreeingShare = 0.7;

// Compares half maps with turned copies of themselves, at some frequencies on a lattice.
class TurnMeter {
 public:
  explicit TurnMeter(std::span<const Volume> halves)
      : fft_(VolumeFft::ForSlices(kSymmetryTestSize, 2 * kSymmetryTestSize, kBand)) {
    for (int half = 0; half < 2; ++half)
      spectra_[half] = fft_.Forward(Resampled(halves[half], kSymmetryTestSize).values);
  }

  // The squared change, free of noise since it is a product of the two halves, over the map's own.
  double Change(const Rotation& turn) const {
    double change = 0, whole = 0;
    for (int view = 0; view < kViews; ++view) {
      const Rotation plane = RotationOf({137.5 * view, Degrees(std::acos((view + 0.5) / kViews))});
      const Rotation turned = plane * turn;
      for (int y = -kBand; y <= kBand; ++y) {
        for (int x = 0; x <= kBand; ++x) {
          if (x * x + y * y > kBand * kBand || x * x + y * y < 4) continue;
          const auto own = At(plane, x, y), other = At(turned, x, y);
          const double weight = std::hypot(x, y);
          change += weight * std::real((own[0] - other[0]) * std::conj(own[1] - other[1]));
          whole += weight * std::real(own[0] * std::conj(own[1]));
        }
      }
    }
    return whole > 0 ? change / whole : 0;
  }

  bool IsSymmetry(const Rotation& turn, const Rotation& half_turn) const {
    const double by_half = Change(half_turn);
    return by_half > kLeastAnisotropy && Change(turn) < kMostAsymmetry * by_half;
  }

 private:
  static constexpr int kBand = kSymmetryTestSize / 2 - 2, kViews = 24;

  std::array<std::complex<float>, 2> At(const Rotation& plane, float x, float y) const {
    const Stencil stencil(fft_.grid(), plane, x, y);
    std::array<std::complex<float>, 2> values;
    for (int half = 0; half < 2; ++half) {
      for (int corner = 0; corner < 8; ++corner)
        values[half] += spectra_[half][stencil.Voxel(fft_.grid(), corner)] * stencil.Weight(corner);
      if (stencil.sign < 0) values[half] = std::conj(values[half]);
    }
    return values;
  }

  VolumeFft fft_;
  std::array<VolumeSpectrum, 2> spectra_;
};

using SmallSquare = double[BasisGrid::kColumnMultiple][BasisGrid::kColumnMultiple];

// One particle's posterior at one mate.
struct AtOneMate {
  double mean[BasisGrid::kColumnMultiple];
  SmallSquare covariance;
  double probability;
};

class MateWeigher {
 public:
  explicit MateWeigher(const Relaxation& model) : model_(model), k_(model.columns()), pull_(k_) {
    for (int i = 0; i < k_; ++i) std::copy_n(&model.covariance[i * k_], k_, precision_[i]);
    constant_ = -std::log(Invert(precision_, k_)) / 2;
    for (int i = 0; i < k_; ++i) {
      pull_[i] = std::inner_product(model.mean.begin(), model.mean.end(), precision_[i], 0.0);
      constant_ -= pull_[i] * model.mean[i] / 2;
    }
  }

  // Returns the particle's log likelihood.
  double Weigh(const float* products, std::span<AtOneMate> mates) const {
    for (size_t mate = 0; mate < mates.size(); ++mate, products += (k_ + 1) * k_) {
      auto& [mean, covariance, logarithm] = mates[mate];
      for (int i = 0; i < k_; ++i) {
        for (int j = 0; j < k_; ++j) covariance[i][j] = products[i * k_ + j] + precision_[i][j];
      }
      const double determinant = Invert(covariance, k_);
      logarithm = constant_ + std::log(model_.shares[mate] / std::sqrt(determinant));
      for (int i = 0; i < k_; ++i) {
        mean[i] = 0;
        for (int j = 0; j < k_; ++j)
          mean[i] += covariance[i][j] * (products[k_ * k_ + j] + pull_[j]);
        logarithm += mean[i] * (products[k_ * k_ + i] + pull_[i]) / 2;
      }
    }
    const double largest = std::ranges::max(mates, {}, &AtOneMate::probability).probability;
    double total = 0;
    for (AtOneMate& mate : mates) {
      mate.probability = std::exp(mate.probability - largest);
      total += mate.probability;
    }
    for (AtOneMate& mate : mates) mate.probability /= total;
    return largest + std::log(total);
  }

 private:
  const Relaxation& model_;
  int k_;
  SmallSquare precision_{};
  std::vector<double> pull_;
  double constant_;
};

// Expectation-maximisation. Returns the log likelihood before the last step.
double ImproveRelaxation(std::span<const float> products, int steps, Relaxation& model) {
  const int k = model.columns(), mates = model.shares.size(), record = mates * (k + 1) * k;
  const int count = products.size() / record;
  const Relaxation zero{std::vector<double>(k), std::vector<double>(k * k),
                        std::vector<double>(mates)};
  double log_likelihood = 0;
  for (int step = 0; step < steps; ++step) {
    const MateWeigher weigher(model);
    std::vector<Relaxation> sums((count - 1) / kRelaxingBlock + 1, zero);
    std::vector<double> logs(sums.size());
#pragma omp parallel for schedule(dynamic)
    for (int block = 0; block < std::ssize(sums); ++block) {
      std::vector<AtOneMate> own(mates);
      Relaxation& sum = sums[block];
      for (int n = block * kRelaxingBlock; n < std::min(count, (block + 1) * kRelaxingBlock); ++n) {
        logs[block] += weigher.Weigh(&products[n * record], own);
        for (int mate = 0; mate < mates; ++mate) {
          const auto& [mean, covariance, probability] = own[mate];
          sum.shares[mate] += probability;
          for (int i = 0; i < k; ++i) {
            sum.mean[i] += probability * mean[i];
            for (int j = 0; j < k; ++j)
              sum.covariance[i * k + j] += probability * (covariance[i][j] + mean[i] * mean[j]);
          }
        }
      }
    }
    model = zero;
    for (const Relaxation& sum : sums) {
      for (const auto member : {&Relaxation::mean, &Relaxation::covariance, &Relaxation::shares}) {
        for (size_t i = 0; i < (sum.*member).size(); ++i)
          (model.*member)[i] += (sum.*member)[i] / count;
      }
    }
    for (int i = 0; i < k * k; ++i)
      model.covariance[i] += (i / k == i % k ? 1e-4 : 0) - model.mean[i / k] * model.mean[i % k];
    for (double& share : model.shares) share = std::max(share, 1e-6);
    log_likelihood = std::accumulate(logs.begin(), logs.end(), 0.0);
  }
  return log_likelihood;
}

}  // namespace

std::string ApparentSymmetry(std::span<const Volume> halves) {
  const TurnMeter meter(halves);
  for (int order = kHighestOrder; order > 1; --order) {
    if (!meter.IsSymmetry(RotationOf({360.0 / order}), RotationOf({180.0 / order}))) continue;
    // For the second axis, the turn to compare with is one about an axis between two of them.
    const Rotation flip{{1, 0, 0}, {0, -1, 0}, {0, 0, -1}};
    const bool dihedral = meter.IsSymmetry(flip, flip * RotationOf({180.0 / order}));
    return absl::StrCat(dihedral ? "D" : "C", order);
  }
  return "C1";
}

Pose AtMate(const Pose& pose, const Rotation& mate) {
  const auto [x, y, z] = RotationOf(pose) * mate;
  Pose turned =
      io::PoseOfMatrix(std::array<double, 9>{x.x, x.y, x.z, y.x, y.y, y.z, z.x, z.y, z.z});
  turned.origin_x_angstrom = pose.origin_x_angstrom;
  turned.origin_y_angstrom = pose.origin_y_angstrom;
  return turned;
}

particles::Batch Expanded(const particles::Batch& batch, std::span<const Rotation> mates) {
  particles::Batch expanded = batch;
  for (const Rotation& mate : mates.subspan(1)) {
    for (int i = 0; i < batch.size(); ++i) {
      expanded.row_numbers.push_back(batch.row_numbers[i]);
      expanded.rows.emplace_back(batch.rows[i]).pose = AtMate(batch.rows[i].pose, mate);
    }
  }
  return expanded;
}

absl::StatusOr<std::vector<float>> ProductsAtMates(Pass& pass, const Slices& slices,
                                                   std::span<const Rotation> mates, int kept) {
  const int64_t record = (kept + 1) * kept;
  std::vector<float> result(slices.size() * mates.size() * record);
  for (size_t mate = 0; mate < mates.size(); ++mate) {
    THAW_ASSIGN_OR_RETURN(const std::vector<float> products, pass.Products(slices, mates[mate]));
    const int64_t k = pass.columns();
    for (int n = 0; n < slices.size(); ++n) {
      for (int i = 0; i <= kept; ++i) {
        std::copy_n(&products[(n * (k + 1) + (i < kept ? i : k)) * k], kept,
                    &result[(n * mates.size() + mate) * record + i * kept]);
      }
    }
  }
  return result;
}

std::optional<Relaxation> Relaxation::Learn(std::span<const float> products, int mates, int columns,
                                            double contrast_variance) {
  Relaxation unit{std::vector<double>(columns), Matrix::Identity(columns).values,
                  std::vector<double>(mates, 1.0 / mates)};
  unit.mean[0] = 1;
  unit.covariance[0] = contrast_variance;
  Relaxation best;
  double best_score = -HUGE_VAL;
  for (int axis = 1; axis < std::min(columns, 3); ++axis) {
    for (const double side : {-1, 1}) {
      Relaxation trial = unit;
      trial.mean[axis] = side;
      const double score = ImproveRelaxation(products, kTrialSteps, trial);
      if (score > best_score) best = std::move(trial);
      best_score = std::max(best_score, score);
    }
  }
  best_score = ImproveRelaxation(products, kRelaxingSteps, best);

  // The rival is one Gaussian with the poses as they are.
  const size_t record = (columns + 1) * columns, count = products.size() / record / mates;
  std::vector<float> as_given(count * record);
  for (size_t n = 0; n < count; ++n)
    std::copy_n(&products[n * mates * record], record, &as_given[n * record]);
  unit.shares = {1};
  const double rival_score = ImproveRelaxation(as_given, kRelaxingSteps, unit);
  if (best_score - rival_score < columns * std::log(count)) return std::nullopt;
  if (std::ranges::max(best.shares) > kAgreeingShare) return std::nullopt;
  return best;
}

int Relaxation::BestMate(std::span<const float> products) const {
  std::vector<AtOneMate> mates(shares.size());
  MateWeigher(*this).Weigh(products.data(), mates);
  return std::ranges::max_element(mates, {}, &AtOneMate::probability) - mates.begin();
}

}  // namespace thaw::subspace
