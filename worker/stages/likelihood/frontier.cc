#include "worker/stages/likelihood/frontier.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

namespace thaw::likelihood {
namespace {

// Terms this far under their sum are not worth an exponential.
constexpr float kNegligibleNats = 12;
// A local search covers this many deviations of its prior.
constexpr double kLocalReach = 3.8;

// The share below which views settle, to a quarter of an octave.
float CutOff(std::span<const float> shares, const Pruning& pruning) {
  constexpr int kDroppedBits = 21;
  const float floor = std::max(pruning.smallest_share, 1e-12);
  const uint32_t lowest_bin = std::bit_cast<uint32_t>(floor) >> kDroppedBits;
  std::array<float, 200> sums{};
  std::array<int, 200> counts{};
  float settled = 0;
  int left = 0;
  for (const float share : shares) {
    if (share < floor) {
      settled += share;
      continue;
    }
    const uint32_t bin = (std::bit_cast<uint32_t>(share) >> kDroppedBits) - lowest_bin;
    sums[std::min<size_t>(bin, sums.size() - 1)] += share;
    ++counts[std::min<size_t>(bin, sums.size() - 1)];
    ++left;
  }
  uint32_t bin = 0;
  for (; left > 0 && (left > pruning.most_views || settled + sums[bin] <= pruning.settled_share);
       ++bin) {
    settled += sums[bin];
    left -= counts[bin];
  }
  // Shares are capped at one, so among those there is nothing to choose by.
  return std::clamp(std::bit_cast<float>((lowest_bin + bin) << kDroppedBits),
                    std::min(floor, 0.99F), 0.99F);
}

}  // namespace

double LogAddExp(double a, double b) {
  const double larger = std::max(a, b);
  return std::isinf(larger) ? larger : larger + std::log1p(std::exp(-std::abs(a - b)));
}

Frontier::Frontier(const SearchSpace& space, const ModelGroup& group, const FilteredImage& image,
                   std::optional<Rotation> prior_rotation, Draws* draws)
    : space_(space),
      group_(group),
      image_(image),
      prior_rotation_(prior_rotation),
      draws_(draws),
      level_{space.rotations, space.shift_spacing_angstrom} {
  Enter(level_);
  SetShifts(space.shifts);
}

void Frontier::Enter(const Level& level) {
  level_ = level;
  batch_.turns = level.rotations.turns();
  batch_.cache = level.depth < space_.ladder.size()
                     ? space_.ladder[level.depth].caches[group_.block_index].get()
                     : nullptr;
  batch_.views.clear();
  batch_.cache_keys.clear();
  view_index_.clear();
}

void Frontier::StartGlobal(const ImageSamples& samples, absl::FunctionRef<Pruning(double)> prune) {
  thread_local cpu::CoarseScores scores;
  thread_local AlignedVector<Lanes> row_shares;
  group_.bank->Score(samples, space_.contrast, scores);
  const Pruning pruning = prune(scores.peak_log_likelihood);
  const auto log_total = [](const cpu::LogSum& by_lane) {
    return std::accumulate(by_lane.total.begin(), by_lane.total.end(), -HUGE_VAL, LogAddExp);
  };
  const cpu::LogSum all = cpu::LogSumExp(scores.log_row_mass);
  const float peak = *std::max_element(all.largest.begin(), all.largest.end());
  const float reference = log_total(all) - pruning.margin;
  row_shares.resize(scores.log_row_mass.size());
  cpu::Shares(scores.log_row_mass, reference, row_shares);

  const int shifts = space_.shifts.size();
  const int turns = level_.rotations.turns();
  std::vector<float> shares(row_shares.size() / turns * kLanes);
  for (size_t row = 0; row < row_shares.size(); ++row) {
    for (int lane = 0; lane < kLanes; ++lane)
      shares[row / turns * kLanes + lane] += row_shares[row][lane];
  }
  const float cut_off = CutOff(shares, pruning);
  // An orientation brings about sixteen shifts at most.
  const std::span<const float> by_orientation(row_shares.front().data(),
                                              row_shares.size() * kLanes);
  const Pruning by_count{.smallest_share = pruning.cell_cost * cut_off,
                         .most_views = pruning.most_cells / 16};
  const float least = reference + std::log(CutOff(by_orientation, by_count));

  std::vector<int> kept;
  for (size_t view = 0; view < space_.views.size(); ++view) {
    const int lane = view % kLanes;
    // The highest orientation is refined however flat the posterior, so that there is a best pose.
    if (shares[view] < cut_off && all.largest[lane] < peak) continue;
    RotationLattice::Point point = space_.views[view];
    for (point.turn = 0; point.turn < turns; ++point.turn) {
      const int64_t row = view / kLanes * turns + point.turn;
      float& log_row_mass = scores.log_row_mass[row][lane];
      if (log_row_mass < peak && (shares[view] < cut_off || log_row_mass < least)) continue;
      const float least_here =
          log_row_mass < peak ? least : std::min<float>(least, peak - std::log(2 * shifts));
      kept.clear();
      float left = 0;
      for (int shift = 0; shift < shifts; ++shift) {
        const float value = scores.log_mass[row * shifts + shift][lane];
        if (value >= least_here) {
          kept.push_back(shift);
        } else if (value > log_row_mass - kNegligibleNats) {
          left += std::exp(value - log_row_mass);
        }
      }
      log_row_mass += std::log(left);
      AddOrientation(point, kept);
    }
  }
  log_settled_.fill(log_total(cpu::LogSumExp(scores.log_row_mass)));
}

void Frontier::StartLocal() {
  std::vector<int> shifts(space_.shifts.size());
  std::iota(shifts.begin(), shifts.end(), 0);
  const double reach = kLocalReach * Radians(*space_.settings.local_sigma_degrees);
  for (const RotationLattice::Point& point : level_.rotations.Near(*prior_rotation_, reach)) {
    AddOrientation(point, shifts);
  }
}

void Frontier::SetShifts(std::vector<ShiftPoint> points) {
  shift_points_ = std::move(points);
  const float step = level_.shift_spacing_angstrom;
  batch_.shifts.clear();
  for (const auto [x, y] : shift_points_) batch_.shifts.push_back({x * step, y * step});
}

void Frontier::AddOrientation(const RotationLattice::Point& point, std::span<const int> shifts) {
  if (shifts.empty()) return;
  const auto [view, added] =
      view_index_.try_emplace(level_.rotations.ViewIndex(point), batch_.views.size());
  if (added) {
    batch_.views.push_back(level_.rotations.ViewOf(point));
    batch_.cache_keys.push_back(view->first);
  }
  const Rotation rotation =
      TurnInPlane(batch_.views[view->second], level_.rotations.Psi(point.turn));
  double weight = level_.rotations.Weight(point.ring) * level_.shift_spacing_angstrom *
                  level_.shift_spacing_angstrom;
  if (prior_rotation_) {
    // All rotations have the volume 8π², in radians cubed.
    const double variance = std::pow(Radians(*space_.settings.local_sigma_degrees), 2);
    weight *= 8 * kPi * kPi * std::pow(2 * kPi * variance, -1.5) *
              std::exp(-SquaredDistance(rotation, *prior_rotation_) / (2 * variance));
  } else {
    weight *= space_.unit.Weight(rotation.z);
  }
  points_.push_back(point);
  batch_.orientations.push_back({.view = view->second,
                                 .turn = point.turn,
                                 .rotation = rotation,
                                 .log_weight = std::log(static_cast<float>(weight) + 1e-37F),
                                 .first_cell = static_cast<int>(batch_.shift_of_cell.size()),
                                 .cell_count = static_cast<int>(shifts.size())});
  batch_.shift_of_cell.insert(batch_.shift_of_cell.end(), shifts.begin(), shifts.end());
}

double Frontier::Extend(int chunks) {
  if (chunks_ == 0) {
    batch_.norm.clear();
    batch_.correlation.clear();
  }
  batch_.finished_orientations = 0;
  return Score(std::exchange(chunks_, chunks));
}

double Frontier::Score(int first_chunk) {
  if (empty()) return -HUGE_VAL;
  batch_.norm.resize(batch_.orientations.size());
  batch_.correlation.resize(batch_.shift_of_cell.size());
  batch_.log_mass.resize(batch_.shift_of_cell.size());
  group_.block->projector.AddCorrelations(space_.filter.lattice().frequencies, image_, first_chunk,
                                          chunks_, batch_);
  const double best =
      cpu::Weigh(space_.contrast, space_.shift_prior, group_.block->offsets, batch_);
  frontier_ = cpu::LogSumExp(batch_.log_mass);
  const Lanes total = LogTotal();
  for (int lane = 0; lane < kLanes; ++lane) {
    highest_log_total_[lane] = std::max(highest_log_total_[lane], total[lane]);
  }
  return best;
}

bool Frontier::Grow(const Lanes& depth, double smallest_share) {
  const Lanes total = LogTotal();
  Lanes least = Lanes::Filled(HUGE_VALF);
  for (int lane = group_.first_lane; lane < group_.end_lane; ++lane) {
    least[lane] = std::max<float>(frontier_.largest[lane] - depth[lane],
                                  total[lane] + std::log(smallest_share));
  }
  std::vector<float> leading(batch_.log_mass.size());
  cpu::LargestShares(batch_.log_mass, least, leading);

  // The shifts of an orientation are the bits of an 8 × 8 torus, which is wider than any peak.
  const auto bit = [](const ShiftPoint& shift) {
    return uint64_t{1} << ((shift.y & 7) * 8 + (shift.x & 7));
  };
  const auto key = [](const RotationLattice::Point& point) {
    return int64_t{point.ring} << 40 | int64_t{point.view} << 20 | point.turn;
  };
  absl::flat_hash_map<int64_t, uint64_t> present(2 * points_.size());
  std::vector<int> leaders;
  for (size_t s = 0; s < points_.size(); ++s) {
    const PoseBatch::Orientation& orientation = batch_.orientations[s];
    uint64_t& bits = present[key(points_[s])];
    for (int cell = orientation.first_cell; cell < orientation.end_cell(); ++cell) {
      bits |= bit(shift_points_[batch_.shift_of_cell[cell]]);
      if (leading[cell] >= 1 && (leaders.empty() || leaders.back() != s)) leaders.push_back(s);
    }
  }

  batch_.finished_orientations = batch_.orientations.size();
  std::vector<ShiftPoint> all_shifts = shift_points_;
  std::vector<ShiftPoint> around;
  std::vector<int> missing;
  for (const int s : leaders) {
    const PoseBatch::Orientation orientation = batch_.orientations[s];
    uint64_t leading_bits = 0;
    uint64_t around_bits = 0;
    around.clear();
    for (int cell = orientation.first_cell; cell < orientation.end_cell(); ++cell) {
      if (leading[cell] < 1) continue;
      const auto [x, y] = shift_points_[batch_.shift_of_cell[cell]];
      leading_bits |= bit({x, y});
      around_bits |= bit({x - 1, y}) | bit({x + 1, y}) | bit({x, y - 1}) | bit({x, y + 1});
      for (int i = 0; i < 9; ++i) around.push_back({x + i % 3 - 1, y + i / 3 - 1});
    }
    // A slice costs far more than a cell, so one that is needed at all gets every shift nearby.
    const auto require = [&](const RotationLattice::Point& point, uint64_t required) {
      uint64_t& bits = present[key(point)];
      if ((required & ~bits) == 0) return;
      missing.clear();
      for (const ShiftPoint& shift : around) {
        if ((bits & bit(shift)) != 0) continue;
        bits |= bit(shift);
        const auto found = std::find(all_shifts.begin(), all_shifts.end(), shift);
        missing.push_back(found - all_shifts.begin());
        if (found == all_shifts.end()) all_shifts.push_back(shift);
      }
      AddOrientation(point, missing);
    };
    const RotationLattice::Point point = points_[s];
    require(point, around_bits);
    for (const auto& neighbour : level_.rotations.Neighbours(point))
      require(neighbour, leading_bits);
  }
  if (batch_.finished_orientations == batch_.orientations.size()) return false;
  SetShifts(std::move(all_shifts));
  Score(0);
  return true;
}

Lanes Frontier::LogTotal() const {
  Lanes total;
  for (int lane = 0; lane < kLanes; ++lane) {
    total[lane] = LogAddExp(log_settled_[lane], frontier_.total[lane]);
  }
  return total;
}

void Frontier::Prune(const Pruning& pruning, const Lanes& log_importance) {
  if (empty()) return;
  const Lanes total = LogTotal();
  Lanes reference = Lanes::Filled(HUGE_VALF);
  for (int lane = group_.first_lane; lane < group_.end_lane; ++lane) {
    reference[lane] = total[lane] - pruning.margin - log_importance[lane];
  }
  std::vector<float> cell_shares(batch_.log_mass.size());
  cpu::LargestShares(batch_.log_mass, reference, cell_shares);
  std::vector<float> shares(batch_.views.size());
  for (const PoseBatch::Orientation& orientation : batch_.orientations) {
    shares[orientation.view] += std::accumulate(cell_shares.begin() + orientation.first_cell,
                                                cell_shares.begin() + orientation.end_cell(), 0.0F);
  }
  const float cut_off = CutOff(shares, pruning);
  float least = pruning.cell_cost * cut_off;
  if (std::ssize(cell_shares) > pruning.most_cells) {
    least = CutOff(cell_shares, {.smallest_share = least, .most_views = pruning.most_cells});
  }
  std::vector<char> kept(cell_shares.size());
  for (const PoseBatch::Orientation& orientation : batch_.orientations) {
    if (shares[orientation.view] < cut_off) continue;
    for (int cell = orientation.first_cell; cell < orientation.end_cell(); ++cell) {
      kept[cell] = cell_shares[cell] >= least;
    }
  }
  Keep(kept);
}

void Frontier::SettleAll() {
  if (!empty()) Keep(std::vector<char>(batch_.log_mass.size()));
}

void Frontier::Keep(const std::vector<char>& kept) {
  if (std::find(kept.begin(), kept.end(), true) == kept.end()) UpdateBest();
  thread_local AlignedVector<Lanes> kept_log_mass;
  kept_log_mass.clear();
  for (size_t cell = 0; cell < kept.size(); ++cell) {
    if (!kept[cell]) continue;
    kept_log_mass.push_back(std::exchange(batch_.log_mass[cell], Lanes::Filled(-HUGE_VALF)));
  }
  const Lanes settling = cpu::LogSumExp(batch_.log_mass).total;
  if (draws_ != nullptr) DrawFrom(settling);
  for (int lane = group_.first_lane; lane < group_.end_lane; ++lane) {
    log_settled_[lane] = LogAddExp(log_settled_[lane], settling[lane]);
  }
  batch_.log_mass = kept_log_mass;
  frontier_ = cpu::LogSumExp(batch_.log_mass);

  int orientations = 0;
  int cells = 0;
  std::vector<ShiftPoint> used;
  std::vector<int> renumbered(shift_points_.size(), -1);
  for (size_t s = 0; s < batch_.orientations.size(); ++s) {
    PoseBatch::Orientation orientation = batch_.orientations[s];
    const int first = cells;
    for (int cell = orientation.first_cell; cell < orientation.end_cell(); ++cell) {
      if (!kept[cell]) continue;
      int& shift = renumbered[batch_.shift_of_cell[cell]];
      if (shift < 0) {
        shift = used.size();
        used.push_back(shift_points_[batch_.shift_of_cell[cell]]);
      }
      batch_.shift_of_cell[cells] = shift;
      batch_.correlation[cells++] = batch_.correlation[cell];
    }
    if (cells == first) continue;
    orientation.first_cell = first;
    orientation.cell_count = cells - first;
    batch_.norm[orientations] = batch_.norm[s];
    points_[orientations] = points_[s];
    batch_.orientations[orientations++] = orientation;
  }
  batch_.orientations.resize(orientations);
  batch_.norm.resize(orientations);
  points_.resize(orientations);
  batch_.shift_of_cell.resize(cells);
  batch_.correlation.resize(cells);
  SetShifts(std::move(used));
}

void Frontier::Split(const Level& level) {
  const Level coarse = level_;
  Enter(level);
  const std::vector<PoseBatch::Orientation> parents = std::exchange(batch_.orientations, {});
  const std::vector<RotationLattice::Point> parent_points = std::exchange(points_, {});
  const std::vector<int> parent_shifts = std::exchange(batch_.shift_of_cell, {});

  // The children of shift s are those from first_child[s] up to first_child[s + 1].
  const double ratio = coarse.shift_spacing_angstrom / level.shift_spacing_angstrom;
  const auto edge = [&](int cell) { return static_cast<int>(std::ceil((cell - 0.5) * ratio)); };
  std::vector<ShiftPoint> children;
  std::vector<int> first_child = {0};
  for (const ShiftPoint& parent : shift_points_) {
    for (int y = edge(parent.y); y < edge(parent.y + 1); ++y) {
      for (int x = edge(parent.x); x < edge(parent.x + 1); ++x) children.push_back({x, y});
    }
    first_child.push_back(children.size());
  }
  SetShifts(std::move(children));

  std::vector<int> shifts;
  std::vector<RotationLattice::Point> points;
  for (size_t s = 0; s < parents.size(); ++s) {
    shifts.clear();
    for (const int shift :
         std::span(parent_shifts).subspan(parents[s].first_cell, parents[s].cell_count)) {
      for (int child = first_child[shift]; child < first_child[shift + 1]; ++child) {
        shifts.push_back(child);
      }
    }
    points.clear();
    level_.rotations.AppendWithin(coarse.rotations, parent_points[s], points);
    for (const RotationLattice::Point& point : points) AddOrientation(point, shifts);
  }
  chunks_ = 0;
  frontier_ = cpu::LogSumExp({});
}

Hypothesis Frontier::Describe(int cell, int lane) const {
  const auto after = std::upper_bound(batch_.orientations.begin(), batch_.orientations.end(), cell,
                                      [](int index, const PoseBatch::Orientation& orientation) {
                                        return index < orientation.first_cell;
                                      });
  const int orientation = after - batch_.orientations.begin() - 1;
  const cpu::LaneOffsets& offsets = group_.block->offsets;
  const Vector3 offset = batch_.orientations[orientation].rotation *
                         Vector3{offsets.x[lane], offsets.y[lane], offsets.z[lane]};
  const Shift& shift = batch_.shifts[batch_.shift_of_cell[cell]];
  Pose pose = level_.rotations.PoseOf(points_[orientation]);
  pose.origin_x_angstrom = shift.x_angstrom + offset.x;
  pose.origin_y_angstrom = shift.y_angstrom + offset.y;
  return {.model = group_.block->first_model + lane,
          .pose = pose,
          .correlation = batch_.correlation[cell][lane],
          .norm = batch_.norm[orientation][lane],
          .band_per_angstrom = space_.filter.lattice().BandOf(chunks_)};
}

void Frontier::UpdateBest() {
  for (int lane = group_.first_lane; lane < group_.end_lane; ++lane) {
    const auto best =
        std::max_element(batch_.log_mass.begin(), batch_.log_mass.end(),
                         [lane](const Lanes& a, const Lanes& b) { return a[lane] < b[lane]; });
    best_[lane] = Describe(best - batch_.log_mass.begin(), lane);
  }
}

void Frontier::DrawFrom(const Lanes& log_mass) {
  const auto uniform = [&] { return (draws_->random() >> 11) * 0x1p-53; };
  for (int lane = group_.first_lane; lane < group_.end_lane; ++lane) {
    if (std::isinf(log_mass[lane])) continue;
    draws_->log_mass = LogAddExp(draws_->log_mass, log_mass[lane]);
    const double share = std::exp(log_mass[lane] - draws_->log_mass);
    std::vector<float> cumulative;
    for (Hypothesis& hypothesis : draws_->hypotheses) {
      if (uniform() >= share) continue;
      for (size_t cell = cumulative.size(); cell < batch_.log_mass.size(); ++cell) {
        const float relative = batch_.log_mass[cell][lane] - log_mass[lane];
        cumulative.push_back((cell > 0 ? cumulative.back() : 0) +
                             (relative > -kNegligibleNats ? std::exp(relative) : 0));
      }
      const auto drawn = std::lower_bound(cumulative.begin(), cumulative.end(),
                                          (1 - uniform()) * cumulative.back());
      hypothesis = Describe(drawn - cumulative.begin(), lane);
    }
  }
}

}  // namespace thaw::likelihood
