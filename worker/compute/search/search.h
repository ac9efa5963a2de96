#pragma once

// The integral over orientation, shift and contrast for one image.
//
// It starts on a coarse lattice at low resolution. Each step lets the cells that matter least
// settle, then either splits the rest or adds finer detail to them. It ends when the lattice
// resolves both the full band and the width of the peaks, which follows from their height.

#include "worker/compute/search/refine.h"
#include "worker/compute/search/start.h"
#include "worker/compute/search/tolerances.h"

namespace thaw::search {

// The groups advance in step, so that each knows how far behind the best its models are.
template <class Team>
class Search {
 public:
  THAW_TEAM Search(Team& team, const Tolerances& tolerances)
      : team_(team),
        space_(team.space),
        tolerances_(tolerances),
        frontiers_(team.work.frontiers, space_.groups.size()),
        moments_(team.work.moments),
        all_chunks_(space_.chunks()),
        level_(space_.first_level),
        chunks_(space_.first_chunks) {}

  THAW_TEAM void Run() {
    Start();
    ExtendAll(chunks_);
    while (!AllSettled()) {
      const Plan plan = MakePlan();
      // Before another split, more detail must be worth a step of its own.
      if (plan.useful_chunks > (plan.splits == 0 ? 1 : 2) * chunks_) {
        AddDetail(plan.useful_chunks);
      } else if (plan.splits > 0) {
        SplitAll(plan);
      } else {
        break;
      }
    }
    for (Frontier& frontier : frontiers_) SettleAll(team_, frontier);
  }

  // After Run: by how many nats the settled cells of a model that matters may be overrated.
  THAW_TEAM float SuspectFall() const {
    const float best = BestLogTotal();
    float largest = 0;
    for (const Frontier& frontier : frontiers_) {
      const Lanes log_importance = LogImportance(frontier, best);
      for (int lane = frontier.group->first_lane; lane < frontier.group->end_lane; ++lane) {
        const float total = frontier.log_total[lane];
        const float share = std::exp(frontier.log_unrefined[lane] - total + log_importance[lane]);
        if (share < tolerances_.suspect_share) continue;
        largest = std::max(largest, frontier.highest_log_total[lane] - total);
      }
    }
    return largest;
  }

 private:
  // A lattice within this factor of its target is not split again; one split refines by at most
  // the second, and one extension multiplies the frequencies by at most the third.
  static constexpr float kSlack = 1.2F;
  static constexpr float kLargestSplit = 2.2F;
  static constexpr float kLargestExtension = 3;
  // The bookkeeping of a step costs as much as this many chunks.
  static constexpr float kOverheadChunks = 4;
  // Above this squared signal, detail can single out a pose that low frequencies left in a crowd.
  static constexpr float kDecisiveSignal2 = 60;
  // Interpolation errors outweigh the noise beyond this, so finer lattices would gain nothing.
  static constexpr float kLargestSignal = 150;
  // What a group's mean may lose at the true pose, in nats per squared signal and per mismatch. A
  // rival pose, such as a near mate by symmetry, may lose nothing.
  static constexpr float kMismatchNats = 0.7F;
  static constexpr int kMostGrowthRounds = 16;

  // What is left to do, by the present estimate of the signal.
  struct Plan {
    int splits = 0;
    float turn_excess = 1;  // Spacing over its target.
    float shift_excess = 1;
    int useful_chunks = 0;  // On the present lattice.
  };

  THAW_TEAM static float Square(float value) { return value * value; }

  THAW_TEAM bool AllSettled() const {
    for (const Frontier& frontier : frontiers_) {
      if (!frontier.empty()) return false;
    }
    return true;
  }

  // The squared height of the highest peak, in noise deviations, as a band would see it.
  THAW_TEAM float Signal2(int chunks) const { return contrast2_ * moments_[chunks - 1].power; }

  // The deviations of that peak, from the Fisher information in a band.
  THAW_TEAM float ShiftDeviation(int chunks) const {
    return 1 / (2 * float{kPi} * std::sqrt(contrast2_ * moments_[chunks - 1].frequency2 / 2));
  }
  THAW_TEAM float AngleDeviation(int chunks) const {
    return 1 / std::sqrt(contrast2_ * moments_[chunks - 1].turn_power);
  }

  THAW_TEAM void NotePeak(float log_likelihood) {
    // The contrast prior takes about two nats from z²/2.
    const float signal2 =
        std::fmin(std::fmax(2 * log_likelihood + 4, 1.0F), Square(kLargestSignal));
    contrast2_ = signal2 / moments_[chunks_ - 1].power;
  }

  // The next step will spend `work` on a view, in chunks, and make `children` cells of each.
  THAW_STEP Pruning PruningFor(float work, float children) const {
    // A point of a cell of width h lies h²/24σ² nats under its peak, on average, along each axis.
    const float spacing = level_.rotations.spacing_radians();
    const float mean_miss = (3 * Square(spacing / AngleDeviation(chunks_)) +
                             2 * Square(level_.shift_spacing_angstrom / ShiftDeviation(chunks_))) /
                            24;
    const float weakness = std::min(1.0F, Square(kDecisiveSignal2 / Signal2(all_chunks_)));
    return {
        .margin = tolerances_.margin_factor * std::max(0.0F, mean_miss - 1),
        .settled_share = tolerances_.settled_share,
        .smallest_share = tolerances_.smallest_share * std::sqrt(work + kOverheadChunks) * weakness,
        .most_views = static_cast<int>(std::max(tolerances_.step_budget / work, 50.0F)),
        .cell_cost = tolerances_.cell_cost * (1 + kOverheadChunks / work),
        .most_cells = static_cast<int>(space_.capacity.cells / children)};
  }

  THAW_TEAM void Start() {
    team_.Once([&] {
      team_.work.random = team_.brief.seed;
      team_.work.log_drawn_mass = -HUGE_VALF;
    });
    team_.ForEach(space_.mates.size(), [&](int mate) {
      team_.work.centres[mate] = team_.brief.prior_rotation * space_.mates[mate];
    });
    for (size_t group = 0; group < frontiers_.size(); ++group) {
      Frontier& frontier = frontiers_[group];
      Reset(team_, frontier);
      if (space_.is_local()) {
        for (size_t mate = 0; mate < space_.mates.size(); ++mate) StartLocal(team_, frontier, mate);
        continue;
      }
      const FirstScores scores = team_.ScoreFirstLevel(group);
      NotePeak(scores.peak_log_likelihood);
      Pruning pruning = PruningFor(chunks_, 1);
      pruning.margin += kMismatchNats * frontier.group->mismatch * Signal2(chunks_);
      pruning.smallest_share = std::min(pruning.smallest_share, tolerances_.smallest_first_share);
      while (!StartGlobal(team_, frontier, scores, pruning, tolerances_.settled_samples)) {
        pruning = pruning.Harsher(pruning.most_cells);
      }
    }
  }

  THAW_STEP float BestLogTotal() const {
    float best = -HUGE_VALF;
    for (const Frontier& frontier : frontiers_) {
      for (int lane = frontier.group->first_lane; lane < frontier.group->end_lane; ++lane) {
        best = std::max(best, frontier.log_total[lane]);
      }
    }
    return best;
  }

  // A model far behind the best is needed only to a small part of its distance.
  THAW_STEP Lanes LogImportance(const Frontier& frontier, float best_log_total) const {
    Lanes values{};
    for (int lane = frontier.group->first_lane; lane < frontier.group->end_lane; ++lane) {
      const float behind = std::max(0.0F, best_log_total - frontier.log_total[lane]) /
                           tolerances_.half_importance_nats;
      values[lane] = std::log(std::max(1 / (1 + Square(behind)), tolerances_.least_importance));
    }
    return values;
  }

  THAW_TEAM Plan MakePlan() const {
    const float spacing = level_.rotations.spacing_radians();
    const float last_rung = space_.ladder.back().spacing_radians();
    const float turn_target =
        std::min(last_rung, tolerances_.deviations_per_turn * AngleDeviation(all_chunks_));
    const float shift_target =
        std::min(space_.ShiftSpacingFor(last_rung),
                 tolerances_.deviations_per_shift * ShiftDeviation(all_chunks_));
    Plan plan{.splits = std::max<int>(0, space_.ladder.size() - 1 - level_.depth),
              .turn_excess = std::max(1.0F, spacing / turn_target),
              .shift_excess = std::max(1.0F, level_.shift_spacing_angstrom / shift_target)};
    if (const float beyond = std::min(spacing, last_rung) / turn_target; beyond > kSlack) {
      plan.splits += std::ceil(std::log(beyond) / std::log(kLargestSplit));
    }
    if (plan.splits == 0 && plan.shift_excess > kSlack) plan.splits = 1;
    // A strong particle finds its way on low frequencies; the rest wait for the last lattice.
    const float share = std::min(std::pow(plan.turn_excess, -1.4F), tolerances_.guiding_share);
    plan.useful_chunks =
        plan.splits == 0 ? all_chunks_
                         : std::min<int>(space_.ChunksFor(level_.rotations), all_chunks_ * share);
    return plan;
  }

  THAW_TEAM void AddDetail(int useful_chunks) {
    const float growth = static_cast<float>(useful_chunks) / chunks_;
    const int steps = std::ceil(std::log(growth) / std::log(kLargestExtension));
    const int chunks = std::lround(chunks_ * std::pow(growth, 1.0F / steps));
    const Pruning pruning = PruningFor(chunks - chunks_, 1);
    const float best = BestLogTotal() - pruning.margin;
    for (Frontier& frontier : frontiers_) {
      Prune(team_, frontier, pruning, LogImportance(frontier, best));
    }
    ExtendAll(chunks);
    // Detail can move a peak, most of all that of a model that fits in part.
    if (chunks == all_chunks_ && tolerances_.final_depth > 0) GrowAll(tolerances_.final_depth);
  }

  THAW_TEAM void SplitAll(const Plan& plan) {
    const float spacing = level_.rotations.spacing_radians();
    Level next = level_;
    next.shift_spacing_angstrom /= std::pow(plan.shift_excess, 1.0F / plan.splits);
    int chunks = 2 * chunks_;
    if (level_.depth + 1 < static_cast<int>(space_.ladder.size())) {
      next.rotations = space_.ladder[++next.depth];
    } else if (plan.turn_excess > kSlack) {
      ++next.depth;
      next.rotations = RotationLattice(spacing / std::pow(plan.turn_excess, 1.0F / plan.splits));
      // These slices are not kept and cost several times more, so fewer meet the full band.
      chunks = std::min<int>(chunks, std::ceil(all_chunks_ * tolerances_.guiding_share));
    }
    // With less detail than before, the frontier would look light beside the settled cells.
    chunks = std::max(chunks_, std::min(chunks, space_.ChunksFor(next.rotations)));
    const float turn_ratio = spacing / next.rotations.spacing_radians();
    const float shift_ratio = level_.shift_spacing_angstrom / next.shift_spacing_angstrom;
    const Pruning usual =
        PruningFor(chunks * Square(turn_ratio), turn_ratio * Square(turn_ratio * shift_ratio));
    const float best = BestLogTotal() - usual.margin;
    for (Frontier& frontier : frontiers_) {
      const Lanes log_importance = LogImportance(frontier, best);
      Pruning pruning = usual;
      do {
        Prune(team_, frontier, pruning, log_importance);
        pruning = pruning.Harsher(frontier.poses.size.cells);
      } while (!Split(team_, frontier, next));
    }
    level_ = next;
    ExtendAll(chunks);
    GrowAll(plan.splits == 1 ? tolerances_.peak_depth : 0);
  }

  THAW_STEP void ExtendAll(int chunks) {
    chunks_ = chunks;
    float peak = -HUGE_VALF;
    for (Frontier& frontier : frontiers_) peak = std::max(peak, Extend(team_, frontier, chunks));
    NotePeak(peak);
  }

  // At no depth, each model still climbs until its highest cell has lower ones all around.
  THAW_STEP void GrowAll(float depth) {
    const float best = BestLogTotal();
    for (Frontier& frontier : frontiers_) {
      Lanes depths = LogImportance(frontier, best);
      for (float& value : depths) value = std::max(depth + value, 0.01F);
      for (int round = 0; round < kMostGrowthRounds && !frontier.empty(); ++round) {
        if (!Grow(team_, frontier, depths, tolerances_.leading_share)) break;
      }
    }
  }

  Team& team_;
  const Space& space_;
  const Tolerances& tolerances_;
  std::span<Frontier> frontiers_;
  const Moments* moments_;
  int all_chunks_;
  Level level_;
  int chunks_;
  float contrast2_ = 0;  // Of the highest peak.
};

template <class Team>
THAW_TEAM void MeasureMoments(Team& team) {
  const Space& space = team.space;
  Moments* moments = team.work.moments;
  team.ForEach(space.chunks(), [&](int chunk) {
    constexpr float kTiny = 1e-30F;
    Moments sums{kTiny, kTiny, kTiny, kTiny};
    for (int i = chunk * kChunk; i < (chunk + 1) * kChunk; ++i) {
      const float weight = std::max(0.0F, team.weight[i]);
      const float k2 = space.kx[i] * space.kx[i] + space.ky[i] * space.ky[i];
      sums.power += weight * space.power[i];
      sums.frequency2 += weight * space.power[i] * k2;
      sums.frequency4 += weight * space.power[i] * k2 * k2;
      sums.turn_power += weight * space.turn_power[i];
    }
    moments[chunk] = sums;
  });
  team.Once([&] {
    for (int chunk = 1; chunk < space.chunks(); ++chunk) {
      moments[chunk].power += moments[chunk - 1].power;
      moments[chunk].frequency2 += moments[chunk - 1].frequency2;
      moments[chunk].frequency4 += moments[chunk - 1].frequency4;
      moments[chunk].turn_power += moments[chunk - 1].turn_power;
    }
  });
}

// The team's workspace must have been laid out. `log_likelihood` is per model.
template <class Team>
THAW_TEAM void IntegratePoses(Team& team, float* log_likelihood, Peak& peak) {
  Tolerances tolerances = team.brief.tolerances;
  MeasureMoments(team);
  while (true) {
    Search<Team> search(team, tolerances);
    search.Run();
    if (tolerances.repeats == 0) break;
    const float fall = search.SuspectFall();
    if (!(fall >= tolerances.suspect_fall_nats)) break;
    tolerances.Tighten(std::min(2 * std::exp(fall), tolerances.largest_tightening));
  }
  team.Once([&] {
    float best = -HUGE_VALF;
    peak = {};
    for (const Frontier& frontier : std::span(team.work.frontiers, team.space.groups.size())) {
      for (int lane = frontier.group->first_lane; lane < frontier.group->end_lane; ++lane) {
        const int model = frontier.group->model_of_lane_zero + lane;
        log_likelihood[model] = frontier.log_total[lane];
        if (frontier.log_total[lane] <= best) continue;
        best = frontier.log_total[lane];
        peak.best = frontier.best[lane];
        peak.best.model = model;
      }
    }
    const Moments& all = team.work.moments[team.space.chunks() - 1];
    peak.focus_width_angstrom2 =
        std::sqrt(all.power / all.frequency4) / std::max(std::abs(peak.best.SignalToNoise()), 1.0F);
  });
}

}  // namespace thaw::search
