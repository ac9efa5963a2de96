#include "worker/stages/likelihood/pose_search.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "worker/compute/cpu/slices.h"

namespace thaw::likelihood {
namespace {

// A lattice within this factor of its target is not split again; one split refines by at most
// the second, and one extension multiplies the frequencies by at most the third.
constexpr double kSlack = 1.2;
constexpr double kLargestSplit = 2.2;
constexpr double kLargestExtension = 3;
// The bookkeeping of a step costs as much as this many chunks.
constexpr double kOverheadChunks = 4;
// Above this squared signal, detail can single out a pose that low frequencies left in a crowd.
constexpr double kDecisiveSignal2 = 60;
// Interpolation errors outweigh the noise beyond this, so finer lattices would gain nothing.
constexpr double kLargestSignal = 150;
// The share of a group's signal that its mean may lack, in nats per squared signal.
constexpr double kGroupMismatch = 0.005;
constexpr int kMostGrowthRounds = 16;
// Bounds a thread's memory, at 130 bytes a cell, however flat the posterior.
constexpr double kMostCells = 2e6;

// Sums of a typical template's whitened power, from the origin to the end of a chunk.
struct Moments {
  static constexpr double kTiny = 1e-300;

  double power = kTiny;
  double frequency2 = kTiny;
  double frequency4 = kTiny;
  double turn_power = kTiny;
};

std::vector<Moments> MomentsByChunk(const SearchSpace& space, const ImageSamples& samples) {
  const Frequencies& frequencies = space.filter.lattice().frequencies;
  std::vector<Moments> moments;
  Moments sums;
  for (size_t i = 0; i < samples.weight.size(); ++i) {
    const double weight = std::max(0.0F, samples.weight[i]);
    const double k2 = std::norm(std::complex(frequencies.x[i], frequencies.y[i]));
    sums.power += weight * space.power[i];
    sums.frequency2 += weight * space.power[i] * k2;
    sums.frequency4 += weight * space.power[i] * k2 * k2;
    sums.turn_power += weight * space.turn_power[i];
    if (i % kChunk == kChunk - 1) moments.push_back(sums);
  }
  return moments;
}

// The groups advance in step, so that each knows how far behind the best its models are.
class Search {
 public:
  Search(const SearchSpace& space, const Tolerances& tolerances, const FilteredImage& image,
         const std::optional<Rotation>& prior_rotation, Draws* draws)
      : space_(space),
        tolerances_(tolerances),
        all_chunks_(space.filter.lattice().chunks()),
        level_{space.rotations, space.shift_spacing_angstrom},
        chunks_(space.chunks) {
    const ImageSamples samples = cpu::SampleImage(image, space.filter.lattice().frequencies);
    moments_ = MomentsByChunk(space, samples);
    frontiers_.reserve(space.groups.size());
    for (const ModelGroup& group : space.groups) {
      Frontier& frontier = frontiers_.emplace_back(space, group, image, prior_rotation, draws);
      if (prior_rotation) {
        frontier.StartLocal();
      } else {
        frontier.StartGlobal(samples, [&](double peak) { return FirstPruning(peak); });
      }
    }
  }

  PoseIntegral Run() {
    Extend(chunks_);
    while (!std::all_of(frontiers_.begin(), frontiers_.end(), std::mem_fn(&Frontier::empty))) {
      const Plan plan = MakePlan();
      // Before another split, more detail must be worth a step of its own.
      if (plan.useful_chunks > (plan.splits == 0 ? 1 : 2) * chunks_) {
        AddDetail(plan.useful_chunks);
      } else if (plan.splits > 0) {
        Split(plan);
      } else {
        break;
      }
    }
    return Finish();
  }

  // After Run: by how many nats the settled cells of a model that matters may be overrated.
  double SuspectFall() const {
    const std::vector<Lanes> log_importance = LogImportance(0);
    double largest = 0;
    for (size_t index = 0; index < frontiers_.size(); ++index) {
      const ModelGroup& group = frontiers_[index].group();
      const Lanes total = frontiers_[index].LogTotal();
      for (int lane = group.first_lane; lane < group.end_lane; ++lane) {
        const double share =
            std::exp(log_unrefined_[index][lane] - total[lane] + log_importance[index][lane]);
        if (share < tolerances_.suspect_share) continue;
        largest =
            std::max<double>(largest, frontiers_[index].highest_log_total()[lane] - total[lane]);
      }
    }
    return largest;
  }

 private:
  // What is left to do, by the present estimate of the signal.
  struct Plan {
    int splits = 0;
    double turn_excess = 1;  // Spacing over its target.
    double shift_excess = 1;
    int useful_chunks = 0;  // On the present lattice.
  };

  // The squared height of the highest peak, in noise deviations, as a band would see it.
  double Signal2(int chunks) const { return contrast2_ * moments_[chunks - 1].power; }

  // The deviations of that peak, from the Fisher information in a band.
  double ShiftDeviation(int chunks) const {
    return 1 / (2 * kPi * std::sqrt(contrast2_ * moments_[chunks - 1].frequency2 / 2));
  }
  double AngleDeviation(int chunks) const {
    return 1 / std::sqrt(contrast2_ * moments_[chunks - 1].turn_power);
  }

  void NotePeak(double log_likelihood) {
    // The contrast prior takes about two nats from z²/2.
    const double signal2 = std::clamp(2 * log_likelihood + 4, 1.0, kLargestSignal * kLargestSignal);
    contrast2_ = signal2 / moments_[chunks_ - 1].power;
  }

  // `work` is what the next step will spend on a view, in chunks.
  Pruning PruningFor(double work) const {
    // A point of a cell of width h lies h²/24σ² nats under its peak, on average, along each axis.
    const double mean_miss =
        (3 * std::pow(level_.rotations.spacing_radians() / AngleDeviation(chunks_), 2) +
         2 * std::pow(level_.shift_spacing_angstrom / ShiftDeviation(chunks_), 2)) /
        24;
    const double weakness = std::min(1.0, std::pow(kDecisiveSignal2 / Signal2(all_chunks_), 2));
    return {
        .margin = tolerances_.margin_factor * std::max(0.0, mean_miss - 1),
        .settled_share = tolerances_.settled_share,
        .smallest_share = tolerances_.smallest_share * std::sqrt(work + kOverheadChunks) * weakness,
        .most_views = static_cast<int>(std::max(tolerances_.step_budget / work, 50.0)),
        .cell_cost = tolerances_.cell_cost * (1 + kOverheadChunks / work)};
  }

  Pruning FirstPruning(double peak_log_likelihood) {
    NotePeak(peak_log_likelihood);
    Pruning pruning = PruningFor(chunks_);
    pruning.most_cells = kMostCells / space_.groups.size();
    pruning.margin += kGroupMismatch * Signal2(chunks_);
    pruning.smallest_share = std::min(pruning.smallest_share, tolerances_.smallest_first_share);
    return pruning;
  }

  // A model far behind the best is needed only to a small part of its distance. Per frontier.
  std::vector<Lanes> LogImportance(double margin) const {
    std::vector<Lanes> values;
    float best = -HUGE_VALF;
    for (const Frontier& frontier : frontiers_) {
      values.push_back(frontier.LogTotal());
      const ModelGroup& group = frontier.group();
      best = std::max(best, *std::max_element(values.back().begin() + group.first_lane,
                                              values.back().begin() + group.end_lane));
    }
    for (Lanes& lanes : values) {
      for (float& value : lanes) {
        const double behind =
            std::max(0.0, best - value - margin) / tolerances_.half_importance_nats;
        value = std::log(std::max(1 / (1 + behind * behind), tolerances_.least_importance));
      }
    }
    return values;
  }

  Plan MakePlan() const {
    const double spacing = level_.rotations.spacing_radians();
    const double last_rung = space_.ladder.back().rotations.spacing_radians();
    const double turn_target =
        std::min(last_rung, tolerances_.deviations_per_turn * AngleDeviation(all_chunks_));
    const double shift_target =
        std::min(space_.ShiftSpacingFor(last_rung),
                 tolerances_.deviations_per_shift * ShiftDeviation(all_chunks_));
    Plan plan{.splits = std::max<int>(0, space_.ladder.size() - 1 - level_.depth),
              .turn_excess = std::max(1.0, spacing / turn_target),
              .shift_excess = std::max(1.0, level_.shift_spacing_angstrom / shift_target)};
    if (const double beyond = std::min(spacing, last_rung) / turn_target; beyond > kSlack) {
      plan.splits += std::ceil(std::log(beyond) / std::log(kLargestSplit));
    }
    if (plan.splits == 0 && plan.shift_excess > kSlack) plan.splits = 1;
    // A strong particle finds its way on low frequencies; the rest wait for the last lattice.
    plan.useful_chunks =
        plan.splits == 0 ? all_chunks_
                         : std::min<int>(space_.ChunksFor(level_.rotations),
                                         all_chunks_ * std::min(std::pow(plan.turn_excess, -1.4),
                                                                tolerances_.guiding_share));
    return plan;
  }

  void AddDetail(int useful_chunks) {
    const double growth = static_cast<double>(useful_chunks) / chunks_;
    const int steps = std::ceil(std::log(growth) / std::log(kLargestExtension));
    const int chunks = std::lround(chunks_ * std::pow(growth, 1.0 / steps));
    Prune(chunks - chunks_, 1);
    Extend(chunks);
    // Detail can move a peak, most of all that of a model that fits in part.
    if (chunks == all_chunks_ && tolerances_.final_depth > 0) Grow(tolerances_.final_depth);
  }

  void Split(const Plan& plan) {
    const double spacing = level_.rotations.spacing_radians();
    Level next = level_;
    next.shift_spacing_angstrom /= std::pow(plan.shift_excess, 1.0 / plan.splits);
    int chunks = 2 * chunks_;
    if (level_.depth + 1 < space_.ladder.size()) {
      next.rotations = space_.ladder[++next.depth].rotations;
    } else if (plan.turn_excess > kSlack) {
      ++next.depth;
      next.rotations = RotationLattice(spacing / std::pow(plan.turn_excess, 1.0 / plan.splits));
      // These slices are not kept and cost several times more, so fewer meet the full band.
      chunks = std::min<int>(chunks, std::ceil(all_chunks_ * tolerances_.guiding_share));
    }
    // With less detail than before, the frontier would look light beside the settled cells.
    chunks = std::max(chunks_, std::min(chunks, space_.ChunksFor(next.rotations)));
    const double turn_ratio = spacing / next.rotations.spacing_radians();
    const double shift_ratio = level_.shift_spacing_angstrom / next.shift_spacing_angstrom;
    Prune(chunks * std::pow(turn_ratio, 2), std::pow(turn_ratio, 3) * std::pow(shift_ratio, 2));
    level_ = std::move(next);
    for (Frontier& frontier : frontiers_) frontier.Split(level_);
    Extend(chunks);
    Grow(plan.splits == 1 ? tolerances_.peak_depth : 0);
  }

  // The next step makes `children` cells of each.
  void Prune(double work, double children) {
    Pruning pruning = PruningFor(work);
    pruning.most_cells = kMostCells / children / frontiers_.size();
    const std::vector<Lanes> log_importance = LogImportance(pruning.margin);
    for (size_t index = 0; index < frontiers_.size(); ++index) {
      frontiers_[index].Prune(pruning, log_importance[index]);
    }
  }

  void Extend(int chunks) {
    chunks_ = chunks;
    double peak = -HUGE_VAL;
    for (Frontier& frontier : frontiers_) peak = std::max(peak, frontier.Extend(chunks));
    NotePeak(peak);
  }

  // At no depth, each model still climbs until its highest cell has lower ones all around.
  void Grow(double depth) {
    std::vector<Lanes> depths = LogImportance(0);
    for (size_t index = 0; index < frontiers_.size(); ++index) {
      for (float& value : depths[index]) value = std::max(depth + value, 0.01);
      for (int round = 0; round < kMostGrowthRounds; ++round) {
        if (!frontiers_[index].Grow(depths[index], tolerances_.leading_share)) break;
      }
    }
  }

  PoseIntegral Finish() {
    PoseIntegral integral{std::vector<double>(space_.model_count)};
    double best = -HUGE_VAL;
    for (Frontier& frontier : frontiers_) {
      log_unrefined_.push_back(frontier.log_settled());
      frontier.SettleAll();
      const ModelGroup& group = frontier.group();
      const Lanes total = frontier.LogTotal();
      for (int lane = group.first_lane; lane < group.end_lane; ++lane) {
        const int model = group.block->first_model + lane;
        integral.log_likelihood[model] = total[lane];
        if (total[lane] <= best) continue;
        best = total[lane];
        integral.best = frontier.Best(lane);
        integral.best.model = model;
      }
    }
    const double signal2 = std::max(std::pow(integral.best.SignalToNoise(), 2), 1.0);
    integral.focus_width_angstrom2 =
        std::sqrt(moments_.back().power / moments_.back().frequency4 / signal2);
    return integral;
  }

  const SearchSpace& space_;
  const Tolerances& tolerances_;
  int all_chunks_;
  std::vector<Moments> moments_;
  std::vector<Frontier> frontiers_;
  std::vector<Lanes> log_unrefined_;  // Per frontier: what settled before the last step.
  Level level_;
  int chunks_;
  double contrast2_ = 0;  // Of the highest peak.
};

}  // namespace

PoseIntegral IntegratePoses(const SearchSpace& space, const Tolerances& tolerances,
                            const FilteredImage& image,
                            const std::optional<Rotation>& prior_rotation, Draws* draws) {
  double fall = 0;
  {
    Search search(space, tolerances, image, prior_rotation, draws);
    PoseIntegral integral = search.Run();
    fall = search.SuspectFall();
    if (draws != nullptr || fall < tolerances.suspect_fall_nats) return integral;
  }
  const Tolerances tighter =
      tolerances.Tightened(std::min(2 * std::exp(fall), tolerances.largest_tightening));
  return Search(space, tighter, image, prior_rotation, nullptr).Run();
}

}  // namespace thaw::likelihood
