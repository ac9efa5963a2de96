#pragma once

// One group's integral over poses, for one image, part way through its refinement.
//
// The space of poses is always divided between the frontier, whose cells are still being refined,
// and the cells that have settled. A settled cell keeps the mass that it had, so none is cut. Its
// value lacks the finer detail, which under noise would multiply it by one on average.

#include <cmath>
#include <optional>
#include <random>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "worker/stages/likelihood/search_space.h"

namespace thaw::likelihood {

// A lattice of poses.
struct Level {
  RotationLattice rotations;
  double shift_spacing_angstrom = 0;
  size_t depth = 0;  // In the space's ladder, or beyond it.
};

// A cell, for one model.
struct Hypothesis {
  double SignalToNoise() const { return norm > 0 ? correlation / std::sqrt(norm) : 0; }

  int model = 0;  // Within the search space.
  Pose pose;      // The origin is relative to the centre of the shift prior.
  double correlation = 0;
  double norm = 0;
  double band_per_angstrom = 0;  // That the correlation and norm cover.
};

// Independent draws from all the cells that have settled, in proportion to their mass.
struct Draws {
  std::vector<Hypothesis> hypotheses;
  std::mt19937_64 random;
  double log_mass = -HUGE_VAL;
};

// Which views stay on the frontier. Shares are of a model's mass.
struct Pruning {
  // A cell's centre may miss its peak by this many nats, so its share is raised by as much.
  double margin = 0;
  // The least important views settle until their shares add up to this…
  double settled_share = 0;
  // … and so does any view with a smaller share than this…
  double smallest_share = 0;
  // … and all but this many.
  int most_views = 0;
  // A cell costs this much beside its view, so it is worth keeping at that much smaller a share.
  double cell_cost = 0;
  int most_cells = 0;
};

class Frontier {
 public:
  // Everything passed in must outlive the frontier. `draws` may be null.
  Frontier(const SearchSpace& space, const ModelGroup& group, const FilteredImage& image,
           std::optional<Rotation> prior_rotation, Draws* draws);

  // One of these comes first, and lays cells on the space's first level. The global search scores
  // every pose against the group's mean, and keeps those that `prune` asks for, given the largest
  // log-likelihood.
  void StartGlobal(const ImageSamples& samples, absl::FunctionRef<Pruning(double)> prune);
  void StartLocal();

  // Brings the cells up to a band. Returns their largest log-likelihood.
  double Extend(int chunks);
  // `log_importance` is per lane; the shares of a model that matters less count for less.
  void Prune(const Pruning& pruning, const Lanes& log_importance);
  // Adds and scores the missing neighbours of each model's leading cells: those within `depth` nats
  // of its highest. Repeated until it returns false, this follows a peak out of the cells that a
  // coarser level predicted for it.
  bool Grow(const Lanes& depth, double smallest_share);
  // Replaces each cell by those of a finer level that lie within it, not yet scored.
  void Split(const Level& level);
  void SettleAll();

  bool empty() const { return batch_.orientations.empty(); }
  const ModelGroup& group() const { return group_; }
  // Per lane, over all cells.
  Lanes LogTotal() const;
  // The highest that it has been.
  const Lanes& highest_log_total() const { return highest_log_total_; }
  const Lanes& log_settled() const { return log_settled_; }
  // Per lane, the settled cell of highest density.
  const Hypothesis& Best(int lane) const { return best_[lane]; }

 private:
  void AddOrientation(const RotationLattice::Point& point, std::span<const int> shifts);
  void Enter(const Level& level);
  double Score(int first_chunk);
  void SetShifts(std::vector<ShiftPoint> points);
  Hypothesis Describe(int cell, int lane) const;
  // Settles the cells that are not to be kept.
  void Keep(const std::vector<char>& kept);
  void DrawFrom(const Lanes& log_mass);
  void UpdateBest();

  const SearchSpace& space_;
  const ModelGroup& group_;
  const FilteredImage& image_;
  std::optional<Rotation> prior_rotation_;
  Draws* draws_;

  Level level_;
  int chunks_ = 0;
  PoseBatch batch_;
  std::vector<RotationLattice::Point> points_;  // Per orientation.
  absl::flat_hash_map<int, int> view_index_;
  std::vector<ShiftPoint> shift_points_;  // Per shift.
  cpu::LogSum frontier_ = cpu::LogSumExp({});
  Lanes log_settled_ = Lanes::Filled(-HUGE_VALF);
  Lanes highest_log_total_ = Lanes::Filled(-HUGE_VALF);
  std::array<Hypothesis, kLanes> best_;
};

double LogAddExp(double a, double b);

}  // namespace thaw::likelihood
