#include "tests/support/exhaustive_integral.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <numeric>
#include <utility>

#include "worker/compute/gemm.h"

namespace thaw {
namespace {

using likelihood::Calibration;
using likelihood::Particle;
using likelihood::Settings;
using Complex = std::complex<float>;

constexpr double kPriorTail = 1e-5;
constexpr double kGaussianReach = 4.5;  // Leaves that tail, in deviations.
constexpr int kMostHalvings = 9;
constexpr size_t kSlicesAtOnce = 1024;

double Square(double x) { return x * x; }

// One of each pair ±k.
struct Frequency {
  float x, y;  // Per Å.
  std::complex<double> image;
  double weight;  // 2 / P.
};

std::vector<Frequency> Frequencies(const Settings& settings, const Calibration& calibration,
                                   const std::vector<float>& image) {
  const int box = settings.box_pixels;
  const int nyquist = (box - 1) / 2;
  const double mean = std::accumulate(image.begin(), image.end(), 0.0) / image.size();
  AlignedVector<Complex> values(image.begin(), image.end());
  for (Complex& value : values) value -= mean;
  for (int axis = 0; axis < 2; ++axis) values = TransformAxis(values, box, nyquist, box, false);

  const double box_angstrom = box * settings.pixel_angstrom;
  const std::vector<double>& noise = calibration.noise_spectrum;
  std::vector<Frequency> frequencies;
  double power = 0;
  int count = 0;
  for (int y = -nyquist; y <= nyquist; ++y) {
    for (int x = y > 0 ? 0 : 1; x <= nyquist; ++x) {
      const Complex value = values[(y + nyquist) * (2 * nyquist + 1) + x + nyquist];
      const double radius = std::hypot(x, y);
      if (x > 0 && radius >= nyquist / 4.0 && radius <= nyquist) {
        power += std::norm(value);
        ++count;
      }
      if (radius > box_angstrom / calibration.band_limit_angstrom + 1e-6) continue;
      const size_t shell = std::min<size_t>(radius, noise.size() - 2);
      frequencies.push_back({static_cast<float>(x / box_angstrom),
                             static_cast<float>(y / box_angstrom), value,
                             2 / std::lerp(noise[shell], noise[shell + 1], radius - shell)});
    }
  }
  for (Frequency& k : frequencies) k.image *= calibration.contrast_sign / std::sqrt(power / count);
  std::ranges::sort(frequencies, {}, [](const Frequency& k) { return k.x * k.x + k.y * k.y; });
  return frequencies;
}

class LogSum {
 public:
  void Add(double log_term) {
    if (log_term > reference_) {
      sum_ *= std::exp(reference_ - log_term);
      reference_ = log_term;
    }
    if (log_term > reference_ - 30) sum_ += std::exp(static_cast<float>(log_term - reference_));
  }
  double Log() const { return reference_ + std::log(sum_); }

 private:
  double reference_ = -1e300;
  double sum_ = 0;
};

// log ∫ prior(a) · exp(a c − a² N / 2) da over a > 0, by the midpoint rule around each peak.
double IntegrateContrast(const std::vector<ContrastComponent>& mixture, double c, double norm) {
  constexpr int kSteps = 48;
  LogSum total;
  for (const auto& [weight, mean, sigma] : mixture) {
    const double precision = norm + 1 / Square(sigma);
    const double peak = (c + mean / Square(sigma)) / precision;
    const double reach = std::sqrt(36 / precision + Square(std::min(peak, 0.0)));
    const double start = std::max(0.0, peak - reach);
    const double step = (peak + reach - start) / kSteps;
    const double log_weight = std::log(weight * step / (std::sqrt(2 * kPi) * sigma));
    for (int i = 0; i < kSteps; ++i) {
      const double a = start + (i + 0.5) * step;
      total.Add(log_weight - Square((a - mean) / sigma) / 2 + a * c - a * a * norm / 2);
    }
  }
  return total.Log();
}

// Interpolates that integral over c / √N and log N, computing each entry when it is first needed.
class ContrastTable {
 public:
  class AtNorm {
   public:
    AtNorm(ContrastTable& table, double norm)
        : table_(table),
          steps_per_c_(1 / (kSignalStep * std::sqrt(norm))),
          row_(std::floor(std::log(norm) / kLogNormStep)),
          share_(std::log(norm) / kLogNormStep - row_),
          rows_{&table.rows_[row_], &table.rows_[row_ + 1]} {}

    double operator()(double c) const {
      const double position = std::max(0.0, c * steps_per_c_ + kStepsBelowZero);
      const size_t column = position;
      const auto along = [&](int side) {
        const double left = Entry(side, column);
        return left + (position - column) * (Entry(side, column + 1) - left);
      };
      return (1 - share_) * along(0) + share_ * along(1);
    }

   private:
    double Entry(int side, size_t column) const {
      std::vector<double>& row = *rows_[side];
      if (column >= row.size()) row.resize(column + 1, NAN);
      if (std::isnan(row[column])) {
        const double norm = std::exp((row_ + side) * kLogNormStep);
        const double c = (column - kStepsBelowZero) * kSignalStep * std::sqrt(norm);
        row[column] = IntegrateContrast(table_.mixture_, c, norm);
      }
      return row[column];
    }

    ContrastTable& table_;
    double steps_per_c_;
    int row_;
    double share_;
    std::array<std::vector<double>*, 2> rows_;
  };

  explicit ContrastTable(std::vector<ContrastComponent> mixture) : mixture_(std::move(mixture)) {}

 private:
  static constexpr double kSignalStep = 0.1;
  static constexpr double kStepsBelowZero = 60;
  static constexpr double kLogNormStep = 0.02;

  std::vector<ContrastComponent> mixture_;
  std::map<int, std::vector<double>> rows_;
};

// Unit quaternions, up to sign, project onto four faces of a hypercube. Each face is cut into equal
// steps of angle along its three axes, which gives a grid without poles.
struct Orientation {
  int face;
  std::array<int, 3> index;
};

// The rotation, and its cell's share of all rotations.
std::pair<Rotation, double> RotationAt(const Orientation& orientation, int steps) {
  const double step = kPi / 2 / steps;
  std::array<double, 4> q{1, 1, 1, 1};
  double length2 = 1;
  double volume = 1;
  for (int axis = 0; axis < 3; ++axis) {
    const double tangent = std::tan((orientation.index[axis] + 0.5) * step - kPi / 4);
    q[(orientation.face + 1 + axis) % 4] = tangent;
    length2 += Square(tangent);
    volume *= (1 + Square(tangent)) * step;
  }
  const auto [w, x, y, z] = q;
  const auto row = [&](double a, double b, double c) {
    return Vector3{static_cast<float>(a / length2), static_cast<float>(b / length2),
                   static_cast<float>(c / length2)};
  };
  return {{row(w * w + x * x - y * y - z * z, 2 * (x * y - w * z), 2 * (x * z + w * y)),
           row(2 * (x * y + w * z), w * w - x * x + y * y - z * z, 2 * (y * z - w * x)),
           row(2 * (x * z - w * y), 2 * (y * z + w * x), w * w - x * x - y * y + z * z)},
          volume / Square(kPi * length2)};
}

// Cell j of an axis is centred j + ½ steps from the region's centre.
using Placement = std::array<int, 3>;  // Origin x, origin y, defocus.

class Integral {
 public:
  Integral(const Settings& settings, const Calibration& calibration, const ModelTransform& model,
           const Particle& particle, const ExhaustiveGrid& grid)
      : settings_(settings),
        model_(model),
        particle_(particle),
        grid_(grid),
        frequencies_(Frequencies(settings, calibration, particle.image)),
        shift_prior_{calibration.shift_scale_angstrom, calibration.shift_degrees_of_freedom},
        prior_pose_(settings.local_sigma_degrees ? *particle.pose : Pose()),
        region_(grid.region.value_or(WholeRegion())),
        contrast_(calibration.contrast) {}

  ExhaustiveResult Run() {
    SumFirstGrid();
    double total = Total();
    while (true) {
      Halve();
      const double change = Total() - total;
      total += change;
      // Two grids that both miss a peak could agree by chance, so it must span many cells too.
      const bool resolved = best_ - total < std::log(0.05);
      if ((resolved && std::abs(change) < grid_.tolerance_nats) || halvings_ == kMostHalvings) {
        return {total, change, halvings_};
      }
    }
  }

 private:
  // The image's side of c, with real and imaginary parts in turn.
  struct Filter {
    std::vector<float> values;
    double log_prior = 0;
  };
  // Every one of some orientations with every one of some placements.
  struct Block {
    std::vector<Orientation> orientations;
    std::vector<Placement> placements;
    std::vector<Rotation> rotations;
    std::vector<double> log_priors;
    std::vector<float> slices;  // By frequency, real or imaginary, and orientation.
  };
  struct Cell {
    Placement placement;
    float log_mass;
  };
  struct Candidates {
    Orientation orientation;
    std::vector<Cell> cells;
  };

  ExhaustiveRegion WholeRegion() const {
    return {prior_pose_.origin_x_angstrom, prior_pose_.origin_y_angstrom,
            std::min(shift_prior_.ReachAngstrom(kPriorTail),
                     0.3 * settings_.box_pixels * settings_.pixel_angstrom),
            0, settings_.defocus ? kGaussianReach * settings_.defocus->sigma_angstrom : 0};
  }

  int RotationSteps() const { return std::lround(180 / grid_.rotation_degrees) << halvings_; }
  double ShiftStep() const { return grid_.shift_angstrom / (1 << halvings_); }
  double DefocusStep() const { return grid_.defocus_angstrom / (1 << halvings_); }
  double DefocusChange(int index) const {
    return settings_.defocus ? region_.defocus_change_angstrom + (index + 0.5) * DefocusStep() : 0;
  }
  double Threshold() const {
    return best_ - grid_.margin_nats - grid_.coarse_margin_nats / (1 << 2 * halvings_);
  }

  const std::vector<float>& CtfAt(int defocus_index) {
    std::vector<float>& values = ctfs_[defocus_index];
    if (!values.empty()) return values;
    Ctf ctf = particle_.ctf;
    ctf.defocus_u_angstrom += DefocusChange(defocus_index);
    ctf.defocus_v_angstrom += DefocusChange(defocus_index);
    const CtfFunction transfer(ctf);
    for (const Frequency& k : frequencies_) values.push_back(transfer(k.x, k.y));
    return values;
  }

  const Filter& FilterAt(const Placement& placement) {
    Filter& filter = filters_[placement];
    if (!filter.values.empty()) return filter;
    const double x = region_.origin_x_angstrom + (placement[0] + 0.5) * ShiftStep();
    const double y = region_.origin_y_angstrom + (placement[1] + 0.5) * ShiftStep();
    const std::vector<float>& ctf = CtfAt(placement[2]);
    for (size_t i = 0; i < ctf.size(); ++i) {
      const Frequency& k = frequencies_[i];
      const std::complex<double> ramp = std::polar<float>(1, 2 * kPi * (k.x * x + k.y * y));
      const std::complex<double> value = std::conj(k.image) * ramp * (k.weight * ctf[i]);
      filter.values.push_back(value.real());
      filter.values.push_back(-value.imag());
    }
    filter.log_prior = 2 * std::log(ShiftStep()) +
                       shift_prior_.LogDensity(Square(x - prior_pose_.origin_x_angstrom) +
                                               Square(y - prior_pose_.origin_y_angstrom));
    if (settings_.defocus) {
      const double sigma = settings_.defocus->sigma_angstrom;
      filter.log_prior += std::log(DefocusStep() / (std::sqrt(2 * kPi) * sigma)) -
                          Square(DefocusChange(placement[2]) / sigma) / 2;
    }
    return filter;
  }

  // Relative to the uniform prior, for which all rotations have the volume 8π².
  double LogRotationPrior(const Rotation& a) const {
    if (!settings_.local_sigma_degrees) return 0;
    const Rotation b = RotationOf(prior_pose_);
    const double variance = Square(Radians(*settings_.local_sigma_degrees));
    const double chord2 = 3 - Dot(a.x, b.x) - Dot(a.y, b.y) - Dot(a.z, b.z);
    return std::log(8 * kPi * kPi / std::pow(2 * kPi * variance, 1.5)) - chord2 / (2 * variance);
  }

  void Add(const std::vector<Orientation>& orientations, std::vector<Placement> placements) {
    Block block{orientations, std::move(placements)};
    for (const Orientation& orientation : orientations) {
      const auto [rotation, share] = RotationAt(orientation, RotationSteps());
      block.rotations.push_back(rotation);
      block.log_priors.push_back(std::log(grid_.twofold_about_z ? 2 * share : share) +
                                 LogRotationPrior(rotation));
    }
    block.slices.resize(2 * frequencies_.size() * orientations.size());
    pending_.push_back(std::move(block));
    if (pending_.size() * orientations.size() >= kSlicesAtOnce) SumPending();
  }

  // Cuts many slices together and from the centre outwards, which keeps the knots in the cache.
  void SumPending() {
    for (size_t i = 0; i < frequencies_.size(); ++i) {
      const Frequency& k = frequencies_[i];
      for (Block& block : pending_) {
        const size_t count = block.rotations.size();
        for (float* out = &block.slices[2 * i * count]; const Rotation& a : block.rotations) {
          const Complex value = model_(
              {a.x.x * k.x + a.y.x * k.y, a.x.y * k.x + a.y.y * k.y, a.x.z * k.x + a.y.z * k.y});
          out[count] = value.imag();
          *out++ = value.real();
        }
      }
    }
    for (const Block& block : std::exchange(pending_, {})) Sum(block);
  }

  // Cells that may deserve halving are set aside.
  void Sum(const Block& block) {
    const auto& [orientations, placements, rotations, log_priors, slices] = block;
    const size_t count = orientations.size();
    const size_t depth = 2 * frequencies_.size();
    std::vector<double> placement_log_priors;
    stacked_filters_.clear();
    for (const Placement& placement : placements) {
      const Filter& filter = FilterAt(placement);
      stacked_filters_.insert(stacked_filters_.end(), filter.values.begin(), filter.values.end());
      placement_log_priors.push_back(filter.log_prior);
    }
    std::vector<float> correlations(placements.size() * count);
    Multiply(placements.size(), count, depth, stacked_filters_.data(), slices.data(),
             correlations.data());

    for (size_t o = 0; o < count; ++o) {
      Candidates kept{orientations[o]};
      std::map<int, ContrastTable::AtNorm> by_defocus;
      const double threshold = Threshold();
      for (size_t p = 0; p < placements.size(); ++p) {
        auto contrast = by_defocus.find(placements[p][2]);
        if (contrast == by_defocus.end()) {
          const double norm = Norm(CtfAt(placements[p][2]), &slices[o], count);
          contrast = by_defocus.try_emplace(placements[p][2], contrast_, norm).first;
        }
        const float log_mass =
            contrast->second(correlations[p * count + o]) + log_priors[o] + placement_log_priors[p];
        best_ = std::max<double>(best_, log_mass);
        if (log_mass > threshold) {
          kept.cells.push_back({placements[p], log_mass});
        } else {
          settled_.Add(log_mass);
        }
      }
      if (!kept.cells.empty()) candidates_.push_back(std::move(kept));
    }
  }

  double Norm(const std::vector<float>& ctf, const float* slice, size_t stride) const {
    double norm = 0;
    for (size_t i = 0; i < ctf.size(); ++i) {
      norm += frequencies_[i].weight * Square(ctf[i]) *
              (Square(slice[2 * i * stride]) + Square(slice[(2 * i + 1) * stride]));
    }
    return norm;
  }

  void SumFirstGrid() {
    const int shifts = std::ceil(region_.shift_reach_angstrom / ShiftStep());
    const int defoci = std::ceil(region_.defocus_reach_angstrom / DefocusStep());
    const double own = (particle_.ctf.defocus_u_angstrom + particle_.ctf.defocus_v_angstrom) / 2;
    std::vector<Placement> placements;
    for (int d = -defoci; d < std::max(defoci, 1); ++d) {
      if (own + DefocusChange(d) < 0) continue;
      for (int y = -shifts; y < shifts; ++y) {
        for (int x = -shifts; x < shifts; ++x) {
          if (std::hypot(x + 0.5, y + 0.5) <= shifts) placements.push_back({x, y, d});
        }
      }
    }
    const int steps = RotationSteps();
    // A half turn about z exchanges the first two faces with the last two.
    for (int layer = 0; layer < (grid_.twofold_about_z ? 2 : 4) * steps; ++layer) {
      std::vector<Orientation> orientations(steps * steps);
      for (int i = 0; i < steps * steps; ++i) {
        orientations[i] = {layer / steps, {layer % steps, i / steps, i % steps}};
      }
      Add(orientations, placements);
    }
    SumPending();
  }

  void Halve() {
    const double threshold = Threshold();
    ++halvings_;
    best_ = -HUGE_VAL;
    filters_.clear();
    ctfs_.clear();
    for (const auto& [parent, cells] : std::exchange(candidates_, {})) {
      std::vector<Placement> placements;
      for (const Cell& cell : cells) {
        if (cell.log_mass <= threshold) {
          settled_.Add(cell.log_mass);
          continue;
        }
        for (int child = 0; child < (settings_.defocus ? 8 : 4); ++child) {
          placements.push_back(Child(cell.placement, child));
        }
      }
      if (placements.empty()) continue;
      std::vector<Orientation> orientations(8);
      for (int child = 0; child < 8; ++child) {
        orientations[child] = {parent.face, Child(parent.index, child)};
      }
      Add(orientations, placements);
    }
    SumPending();
  }

  static std::array<int, 3> Child(const std::array<int, 3>& index, int child) {
    return {2 * index[0] + child % 2, 2 * index[1] + child / 2 % 2, 2 * index[2] + child / 4};
  }

  double Total() const {
    LogSum total = settled_;
    for (const Candidates& candidates : candidates_) {
      for (const Cell& cell : candidates.cells) total.Add(cell.log_mass);
    }
    return total.Log();
  }

  const Settings& settings_;
  const ModelTransform& model_;
  const Particle& particle_;
  const ExhaustiveGrid& grid_;
  std::vector<Frequency> frequencies_;
  ShiftPrior shift_prior_;
  Pose prior_pose_;
  ExhaustiveRegion region_;
  ContrastTable contrast_;

  int halvings_ = 0;
  double best_ = -HUGE_VAL;
  LogSum settled_;
  std::vector<Block> pending_;
  std::vector<Candidates> candidates_;
  std::map<int, std::vector<float>> ctfs_;
  std::map<Placement, Filter> filters_;
  std::vector<float> stacked_filters_;
};

}  // namespace

ExhaustiveResult IntegrateExhaustively(const Settings& settings, const Calibration& calibration,
                                       const ModelTransform& model, const Particle& particle,
                                       const ExhaustiveGrid& grid) {
  Particle blurred = particle;
  blurred.ctf.b_factor_angstrom2 += calibration.b_factor_angstrom2;
  return Integral(settings, calibration, model, blurred, grid).Run();
}

double AllowedErrorNats(double difference_nats) {
  return std::max(0.1, 0.02 * std::abs(difference_nats));
}

}  // namespace thaw
