#include "worker/stages/domains/placement.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "worker/physics/orientation_prior.h"
#include "worker/stages/domains/deformation.h"

namespace thaw::domains {
namespace {

// Of the domains' mass: what may be left over, or lacking from the rest, in a balanced map.
constexpr float kMostImbalance = 0.5F;
// The search covers these turns, and shifts in radii of gyration, with these steps.
constexpr float kWidestTurn = 1.9F, kTurnStep = 0.5F;
constexpr float kLongestShift = 3, kShiftStep = 0.3F;
// Added to the misfit for a move of one radius, so that of two copies the nearer is taken.
constexpr float kCostOfMoving = 0.02F;
// An excess costs at most as much as a shortfall of this share of the domain's typical density.
constexpr float kExcessCap = 0.4F;
// An empty place has a misfit of 1.
constexpr float kWorstMisfit = 0.35F;
constexpr float kLeastGain = 0.07F;  // Over the misfit of the transport's pose.
constexpr int kScreenPoints = 96, kClimbPoints = 256, kFinalPoints = 1500;
constexpr int kClimbs = 24;

// Turns about the body's centre, then puts that at `place`.
struct Motion {
  Rotation turn{{1, 0, 0}, {0, 1, 0}, {0, 0, 1}};
  Vector3 place;
  float cost = INFINITY;
};

float Length(const Vector3& v) { return std::sqrt(Dot(v, v)); }

std::vector<float> DensityOf(const CleanMap& map, std::span<const float> shares) {
  std::vector<float> values(map.cells.size());
  for (size_t i = 0; i < values.size(); ++i) {
    values[i] = map.voxels.weights()[i] * (shares.empty() ? 1 : std::max(0.0F, shares[i])) /
                std::pow(map.grid.voxel_angstrom, 3.0F);
  }
  return map.OnGrid(values);
}

PointSet WithRim(const BinnedGrid& grid, const std::vector<float>& density, int rim_voxels) {
  std::vector<float> marks = density;
  for (int step = 0; step < rim_voxels; ++step) {
    const std::vector<float> before = marks;
    for (const int stride : {1, grid.size, grid.size * grid.size}) {
      for (int cell = stride; cell + stride < grid.cells(); ++cell) {
        if (marks[cell] == 0 && before[cell - stride] + before[cell + stride] > 0)
          marks[cell] = 1e-30F;
      }
    }
  }
  return PositiveCells(grid, marks);
}

// The misfit of a sample of a body's voxels.
class Misfit {
 public:
  Misfit(const PointSet& voxels, const Vector3& centre, float radius_angstrom, int count,
         const BinnedGrid& grid, std::span<const float> density, Random& random)
      : grid_(grid), density_(density), home_(centre), radius_(radius_angstrom) {
    const double stride = std::max(1.0, 1.0 * voxels.size() / count);
    float mass = 0;
    for (int k = 0; k < std::min(count, voxels.size()); ++k) {
      const int i = std::min<int>((k + random.Uniform()) * stride, voxels.size() - 1);
      points_.emplace_back((voxels.Position(i) - centre) * (1 / grid.voxel_angstrom),
                           voxels.weights()[i]);
      mass += voxels.weights()[i];
      norm_ += voxels.weights()[i] * voxels.weights()[i];
    }
    cap_ = std::pow(kExcessCap * norm_ / mass, 2.0F);
    // The densest first, since they rule a place out soonest.
    std::ranges::stable_sort(points_, std::greater(), &std::pair<Vector3, float>::second);
  }

  // Gives up once it is above `limit`.
  float operator()(const Motion& motion, float limit = INFINITY) const {
    const Vector3 place = grid_.Place(motion.place);
    const Vector3 shift = motion.place - home_;
    const float turned = 3 - motion.turn.x.x - motion.turn.y.y - motion.turn.z.z;
    float sum = norm_ * kCostOfMoving * (Dot(shift, shift) / (radius_ * radius_) + turned * 2 / 3);
    for (const auto& [offset, needed] : points_) {
      const float excess = Interpolate(density_, grid_.size, motion.turn * offset + place) - needed;
      sum += excess < 0 ? excess * excess : excess * excess * cap_ / (cap_ + excess * excess);
      if (sum > limit * norm_) return INFINITY;
    }
    return sum / norm_;
  }

  // A compass search, from steps of about `radii` down to a sixteenth of that.
  Motion Climb(Motion best, float radii) const {
    best.cost = (*this)(best);
    for (int halvings = 0, rounds = 0; halvings <= 4 && rounds < 60; ++rounds) {
      const float before = best.cost;
      const float step = std::ldexp(radii, -halvings);
      for (const Vector3& axis : {Vector3{1, 0, 0}, {0, 1, 0}, {0, 0, 1}}) {
        for (const float way : {step, -step}) {
          Keep({best.turn, best.place + axis * (way * radius_)}, best);
          Keep({TurnAbout(axis, 1.5F * way) * best.turn, best.place}, best);
        }
      }
      if (best.cost == before) ++halvings;
    }
    return best;
  }

  void Keep(Motion trial, Motion& best) const {
    trial.cost = (*this)(trial, best.cost);
    if (trial.cost < best.cost) best = trial;
  }

 private:
  const BinnedGrid& grid_;
  std::span<const float> density_;
  Vector3 home_;
  float radius_;
  std::vector<std::pair<Vector3, float>> points_;  // In the map's voxels from the centre.
  float norm_ = 0, cap_ = 0;
};

// The points of a cubic lattice within a ball.
std::vector<Vector3> Ball(float radius, float step) {
  std::vector<Vector3> points;
  const int last = radius / step;
  for (int z = -last; z <= last; ++z) {
    for (int y = -last; y <= last; ++y) {
      for (int x = -last; x <= last; ++x) {
        if (const Vector3 point = Vector3(x, y, z) * step; Length(point) <= radius)
          points.push_back(point);
      }
    }
  }
  return points;
}

// The best turn at each place, for the places that do best.
std::vector<Motion> Screen(const Misfit& misfit, const Vector3& centre, float radius_angstrom) {
  std::vector<Rotation> turns;
  for (const Vector3& vector : Ball(kWidestTurn, kTurnStep)) {
    const float angle = Length(vector);
    turns.push_back(angle > 0 ? TurnAbout(vector * (1 / angle), angle) : Motion().turn);
  }
  // A place at which several turns are all hopeless has too little density.
  constexpr size_t kProbeStride = 37;
  constexpr float kHopeless = 0.75F;
  std::vector<Motion> found;
  for (const Vector3& shift : Ball(kLongestShift, kShiftStep)) {
    Motion best{.place = centre + shift * radius_angstrom, .cost = kHopeless};
    for (size_t i = 0; i < turns.size(); i += kProbeStride)
      misfit.Keep({turns[i], best.place}, best);
    if (best.cost >= kHopeless) continue;
    if (found.size() == kClimbs) best.cost = std::min(best.cost, found.back().cost);
    for (const Rotation& turn : turns) misfit.Keep({turn, best.place}, best);
    found.insert(std::ranges::upper_bound(found, best.cost, {}, &Motion::cost), best);
    if (found.size() > kClimbs) found.pop_back();
  }
  return found;
}

}  // namespace

Placer::Placer(const MarkedMap& reference) : grid_(reference.map.grid) {
  const CleanMap& map = reference.map;
  std::vector<float> rest(map.cells.size(), 1);
  for (const std::vector<float>& shares : reference.shares) {
    for (size_t i = 0; i < rest.size(); ++i) {
      rest[i] -= shares[i];
      domains_mass_ += shares[i] * map.voxels.weights()[i];
    }
    Body& body = bodies_.emplace_back(DensityOf(map, shares));
    const PrincipalAxes shape = PrincipalAxesOf(PositiveCells(grid_, body.density));
    body.centre = shape.centre;
    body.radius_angstrom = std::max(shape.radius, grid_.voxel_angstrom);
    body.voxels = WithRim(grid_, body.density, 1 + 0.15F * shape.radius / grid_.voxel_angstrom);
  }
  rest_ = DensityOf(map, rest);
  rest_voxels_ = PositiveCells(grid_, rest_);
}

Placer::Remainder Placer::RemainderOf(const CleanMap& map) const {
  Remainder remainder{DensityOf(map, {})};
  const auto found = [&](int i) {
    return Interpolate(remainder.whole, map.grid.size, map.grid.Place(rest_voxels_.Position(i)));
  };
  // The scale is the median ratio, by mass, where both have density.
  std::vector<std::pair<float, float>> ratios;
  double shared = 0;
  for (int i = 0; i < rest_voxels_.size(); ++i) {
    const float needed = rest_voxels_.weights()[i];
    if (const float own = found(i); own > 0) {
      ratios.emplace_back(own / needed, needed);
      shared += needed;
    }
  }
  if (shared < 0.3 * rest_voxels_.TotalWeight() || ratios.empty()) return remainder;
  std::ranges::sort(ratios);
  auto median = ratios.begin();
  double below = median->second;
  while (below < shared / 2) below += (++median)->second;
  for (float& value : remainder.whole) value /= median->first;

  // The map has unit mass, so the scale tells how much more it holds than the reference.
  double lacking = 0;
  for (int i = 0; i < rest_voxels_.size(); ++i) {
    if (found(i) == 0) lacking += rest_voxels_.weights()[i] * std::pow(grid_.voxel_angstrom, 3);
  }
  const double surplus = 1 / median->first - 1 + lacking;
  remainder.is_balanced = std::max(surplus, lacking) < kMostImbalance * domains_mass_;
  if (remainder.is_balanced) return remainder;
  remainder.unexplained = remainder.whole;
  for (const int cell : map.cells) {
    const float explained = Interpolate(rest_, grid_.size, grid_.Place(map.grid.Position(cell)));
    remainder.unexplained[cell] = std::max(0.0F, remainder.whole[cell] - explained);
  }
  return remainder;
}

std::optional<std::vector<float>> Placer::BetterMask(int domain, const CleanMap& map,
                                                     const Remainder& remainder,
                                                     const PointSet& before, const PointSet& after,
                                                     Random& random) const {
  const Body& body = bodies_[domain];
  const auto sampled = [&](int count) {
    return Misfit(body.voxels, body.centre, body.radius_angstrom, count, map.grid,
                  remainder.unexplained, random);
  };
  const RigidMotion carried = BestRigidMotion(before, after);
  const Motion theirs{carried.turn, carried.turn * body.centre + carried.shift};
  const Misfit rough = sampled(kClimbPoints);
  Motion best = rough.Climb(theirs, kShiftStep / 2);
  for (const Motion& start : Screen(sampled(kScreenPoints), body.centre, body.radius_angstrom))
    best = std::ranges::min(best, rough.Climb(start, kShiftStep / 2), {}, &Motion::cost);
  const Misfit exact = sampled(kFinalPoints);
  best = exact.Climb(best, kShiftStep / 4);
  if (best.cost > std::min(kWorstMisfit, exact(theirs) - kLeastGain)) return std::nullopt;

  // A little more than the body itself, which may have changed its shape.
  constexpr float kSlack = 1.3F;
  const Rotation& r = best.turn;
  std::vector<float> mass(map.cells.size());
  for (size_t i = 0; i < mass.size(); ++i) {
    const Vector3 v = map.voxels.Position(i) - best.place;
    const Vector3 home = r.x * v.x + r.y * v.y + r.z * v.z + body.centre;
    const float own = std::min(remainder.unexplained[map.cells[i]],
                               kSlack * Interpolate(body.density, grid_.size, grid_.Place(home)));
    mass[i] = map.voxels.weights()[i] * Belonging(own / remainder.whole[map.cells[i]]);
  }
  return map.OnGrid(mass);
}

}  // namespace thaw::domains
