#include "worker/stages/likelihood/pose_search.h"

#include <algorithm>
#include <cmath>

#include "worker/compute/cpu/slices.h"
#include "worker/compute/tune.h"

namespace thaw::likelihood {
thread_local double g_stats[32][8];
thread_local int g_step;
namespace {

#define kDeviationsPerStep TUNE(DEV, 2.1)
#define kShiftDeviationsPerStep TUNE(SDEV, 2.1)
#define kSlack TUNE(SLACK, 1.2)
#define kLargestSplit TUNE(SPLIT, 2.2)
constexpr double kLargestSignal = 150;

// The moments of a typical template's whitened power, from the origin to the end of a chunk.
struct Moments {
  double power = 0;
  double frequency2 = 0;
  double frequency4 = 0;
  double turn_power = 0;
};

class Search {
 public:
  Search(const SearchSpace& space, const FilteredImage& image,
         const std::optional<Rotation>& prior_rotation, Draws* draws)
      : space_(space),
        lattice_(space.filter.lattice()),
        samples_(cpu::SampleImage(image, lattice_.frequencies)),
        level_{space.rotations, space.shift_spacing_angstrom},
        chunks_(space.chunks) {
    Moments sums{1e-300, 1e-300, 1e-300, 1e-300};
    for (size_t i = 0; i < samples_.weight.size(); ++i) {
      const double power = std::max(0.0F, samples_.weight[i]) * double{space.power[i]};
      const double k2 =
          std::norm(std::complex(lattice_.frequencies.x[i], lattice_.frequencies.y[i]));
      sums = {sums.power + power, sums.frequency2 + power * k2, sums.frequency4 + power * k2 * k2,
              sums.turn_power + std::max(0.0F, samples_.weight[i]) * double{space.turn_power[i]}};
      if (i % kChunk == kChunk - 1) moments_.push_back(sums);
    }
    frontiers_.reserve(space.groups.size());
    for (const ModelGroup& group : space.groups) {
      frontiers_.emplace_back(space, group, image, prior_rotation, draws);
    }
    wants_draws_ = draws != nullptr;
  }

  PoseIntegral Run() {
    g_step = -1;
    for (Frontier& frontier : frontiers_) {
      if (space_.settings.local_sigma_degrees) {
        frontier.StartLocal();
      } else {
        frontier.StartGlobal(samples_, [&](double log_likelihood) {
          NoteLikelihood(log_likelihood);
          Pruning pruning = PruningFor(chunks_);
          pruning.margin += TUNE(T0, 0.005) * SignalAt(chunks_);
          pruning.smallest_share = std::min(pruning.smallest_share * TUNE(TAU0, 1), 1e-3);
          if (wants_draws_) pruning.smallest_share = std::min(pruning.smallest_share, 1e-4);
          return pruning;
        });
      }
    }
    Extend(std::max(chunks_, lattice_.ChunksFor(TUNE(RESOLVE, 1) * lattice_.BandOf(chunks_))));
    while (Step()) {
    }
    return Finish();
  }

 private:
  // The squared height of the highest peak, in noise deviations, as a band would see it.
  double SignalAt(int chunks) const { return amplitude2_ * moments_[chunks - 1].power; }

  void NoteLikelihood(double log_likelihood) {
    // The contrast prior takes about two nats from z²/2.
    const double signal = std::clamp(2 * log_likelihood + 4, 1.0, kLargestSignal * kLargestSignal);
    amplitude2_ = signal / moments_[chunks_ - 1].power;
  }

  // The deviations of a peak, from the Fisher information in a band.
  double ShiftDeviation(int chunks) const {
    return 1 / (2 * kPi * std::sqrt(amplitude2_ * moments_[chunks - 1].frequency2 / 2));
  }
  double AngleDeviation(int chunks) const {
    return 1 / std::sqrt(amplitude2_ * moments_[chunks - 1].turn_power);
  }

  // `work` is what the next step will spend on a slice, in chunks.
  Pruning PruningFor(double work) const {
    const double effort = space_.settings.effort;
    const double mean_miss =
        (3 * std::pow(level_.rotations.spacing_radians() / AngleDeviation(chunks_), 2) +
         2 * std::pow(level_.shift_spacing_angstrom / ShiftDeviation(chunks_), 2)) /
        24;
    const double excess = std::max(0.0, SignalAt(lattice_.chunks()) - TUNE(Z0, 30));
    return {.margin = TUNE(MARGIN, 1) * std::max(0.0, mean_miss - TUNE(MISS0, 1)),
            .settled_share = TUNE(EPS, 0.02) / effort,
            .smallest_share = TUNE(TAU, 1e-3) / effort * std::pow(work + TUNE(OVERHEAD, 4), TUNE(COSTPOW, 0.5)) *
                              std::exp(-std::min(TUNE(GAMMA, 0.1) * excess, 8.0)),
            .most_views = static_cast<int>(std::max(TUNE(BUDGET, 4e4) / work, 100.0) * effort),
 .cell_cost = TUNE(SHIFTCOST, 0.05) * (1 + TUNE(OVERHEAD, 4) / work)};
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
        const double behind = std::max(0.0, best - value - margin) / TUNE(BEHIND, 4);
        value = -std::log(std::min(1 + behind * behind, TUNE(LEAST, 10)));
      }
    }
    return values;
  }

  void Prune(double work) {
    const Pruning pruning = PruningFor(work);
    const std::vector<Lanes> log_importance = LogImportance(pruning.margin);
    for (size_t index = 0; index < frontiers_.size(); ++index) {
      frontiers_[index].Prune(pruning, log_importance[index]);
    }
  }

  void Grow(double depth) {
    std::vector<Lanes> depths = LogImportance(0);
    for (size_t index = 0; index < frontiers_.size(); ++index) {
      for (float& value : depths[index])
        value = std::max<float>(depth + value, TUNE(FARDEPTH, 0.01));
      for (int round = 0; round < 12 && frontiers_[index].Grow(depths[index]); ++round) {
      }
    }
  }

  void Extend(int chunks) {
    chunks_ = chunks;
    g_step = std::min(g_step + 1, 31);
    double best = -HUGE_VAL;
    for (Frontier& frontier : frontiers_) best = std::max(best, frontier.Extend(chunks));
    NoteLikelihood(best);
  }

  // Returns false when there is nothing left to do.
  bool Step() {
    if (std::all_of(frontiers_.begin(), frontiers_.end(), std::mem_fn(&Frontier::empty))) {
      return false;
    }
    const int all = lattice_.chunks();
    const double tighter = std::pow(space_.settings.effort, -0.125);
    const double spacing = level_.rotations.spacing_radians();
    const double finest = space_.ladder.back().rotations.spacing_radians();
    const double turn_target = std::min(finest, tighter * kDeviationsPerStep * AngleDeviation(all));
    const double shift_target = std::min(TUNE(SHIFTBAND, 1) * space_.ShiftSpacingFor(finest),
                                         tighter * kShiftDeviationsPerStep * ShiftDeviation(all));
    const int rungs_left = std::max<int>(0, space_.ladder.size() - 1 - level_.depth);
    const double beyond = std::min(spacing, finest) / turn_target;
    const int splits_beyond = beyond < kSlack ? 0 : std::ceil(std::log(beyond) / std::log(kLargestSplit));
    int splits = rungs_left + splits_beyond;
    const double shift_excess = std::max(1.0, level_.shift_spacing_angstrom / shift_target);
    if (splits == 0 && shift_excess > kSlack) splits = 1;

    const int useful =
        splits == 0 ? all
                    : std::min(space_.ChunksFor(level_.rotations),
                               std::max<int>(chunks_, all * std::pow(spacing / turn_target, -TUNE(LAG, 1.5))));
    if (useful > (splits == 0 ? 1 : TUNE(WORTH, 2)) * chunks_) {
      const double growth = static_cast<double>(useful) / chunks_;
      const int steps = std::ceil(std::log(growth) / std::log(TUNE(GROW, 3)));
      const int next = steps > 1 ? std::lround(chunks_ * std::pow(growth, 1.0 / steps)) : useful;
      Prune(next - chunks_);
      Extend(next);
      if (next == all && TUNE(ENDGROW, 1)) Grow(0);
      return true;
    }
    if (splits == 0) return false;

    Level next{rungs_left > 0 ? space_.ladder[level_.depth + 1].rotations
                              : RotationLattice(spacing / std::pow(std::max(beyond, 1.0), 1.0 / splits)),
               level_.shift_spacing_angstrom / std::pow(shift_excess, 1.0 / splits),
               level_.depth + 1};
    const int chunks = std::min<int>(std::ceil(chunks_ * TUNE(FIRST, 2)), space_.ChunksFor(next.rotations));
    Prune(chunks * std::pow(spacing / next.rotations.spacing_radians(), 2));
    level_ = std::move(next);
    for (Frontier& frontier : frontiers_) frontier.Split(level_);
    Extend(chunks);
    Grow(splits == 1 ? TUNE(DEPTH, 2) : TUNE(MIDDEPTH, 0.5));
    return true;
  }

  PoseIntegral Finish() {
    PoseIntegral integral{std::vector<double>(space_.model_count)};
    double best = -HUGE_VAL;
    for (Frontier& frontier : frontiers_) {
      frontier.SettleAll();
      const ModelGroup& group = frontier.group();
      const Lanes total = frontier.LogTotal();
      for (int lane = group.first_lane; lane < group.end_lane; ++lane) {
        integral.log_likelihood[group.block->first_model + lane] = total[lane];
        if (total[lane] > best && frontier.Best(lane).norm > 0) {
          best = total[lane];
          integral.best = frontier.Best(lane);
        }
      }
    }
    const Hypothesis& peak = integral.best;
    const double signal = peak.correlation * peak.correlation / std::max(peak.norm, 1e-300);
    integral.focus_width_angstrom2 =
        std::sqrt(moments_.back().power / moments_.back().frequency4 / std::max(signal, 1.0));
    return integral;
  }

  const SearchSpace& space_;
  const FrequencyLattice& lattice_;
  ImageSamples samples_;
  std::vector<Moments> moments_;
  std::vector<Frontier> frontiers_;
  bool wants_draws_ = false;
  Level level_;
  int chunks_;
  double amplitude2_ = 0;  // The squared contrast of the highest peak.
};

}  // namespace

PoseIntegral IntegratePoses(const SearchSpace& space, const FilteredImage& image,
                            const std::optional<Rotation>& prior_rotation, Draws* draws) {
  return Search(space, image, prior_rotation, draws).Run();
}

}  // namespace thaw::likelihood
