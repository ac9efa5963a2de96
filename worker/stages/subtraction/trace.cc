#include "worker/stages/subtraction/trace.h"

#include <algorithm>
#include <cmath>

#include "worker/stages/subtraction/shape.h"

namespace thaw::subtraction {
namespace {

constexpr int kRaysPerSector = 4;
constexpr int kTemplateReach = 10;  // Knots on each side of the outline.
constexpr int kSteepest = 3;        // Knots from one sector to the next.

// sectors × shifts: the amplitude seen with the outline shifted, as a share of the vesicle's.
struct Matches {
  Matrix shares, seen;
  float sector_energy = 0;
};

Matches Match(Canvas& canvas, const Vesicle& vesicle, int reach) {
  const WallGrid& grid = canvas.GridOf(vesicle.ring);
  const RayModel model(canvas.model(), grid.projections, grid.first_angstrom, kKnotAngstrom);
  const float* wall = model.plain() + kOutlineSample - kTemplateReach;
  float norm = 1e-20F;
  for (int j = 0; j <= 2 * kTemplateReach; ++j) norm += wall[j] * wall[j];

  const Polar band = canvas.SampleBand(vesicle, reach + kTemplateReach);
  const int sectors = grid.angles / kRaysPerSector, shifts = 2 * reach + 1;
  Matches matches{
      Matrix::Zeros(sectors, shifts), Matrix::Zeros(sectors, shifts),
      norm * grid.areas[kOutlineSample] * kRaysPerSector * vesicle.amplitude * vesicle.amplitude};
  std::vector<float> sum(band.values.columns);
  for (int sector = 0; sector < sectors; ++sector) {
    // Centred on the sector's own angle, so the rays at its two ends count half.
    std::ranges::fill(sum, 0);
    for (int offset = -kRaysPerSector / 2; offset <= kRaysPerSector / 2; ++offset) {
      const float* ray =
          band.values.row((sector * kRaysPerSector + offset + grid.angles) % grid.angles);
      const float weight = 2 * std::abs(offset) == kRaysPerSector ? 0.5F : 1;
#pragma omp simd
      for (size_t j = 0; j < sum.size(); ++j) sum[j] += weight * ray[j];
    }
    float* shares = matches.shares.row(sector);
    for (int j = 0; j <= 2 * kTemplateReach; ++j) {
      const float factor = wall[j] / (norm * kRaysPerSector * vesicle.amplitude);
#pragma omp simd
      for (int shift = 0; shift < shifts; ++shift) shares[shift] += factor * sum[shift + j];
    }
    std::copy_n(band.seen.row(sector * kRaysPerSector) + kTemplateReach, shifts,
                matches.seen.row(sector));
  }
  return matches;
}

// Viterbi's recursion, twice around. The middle lap has forgotten both ends, and so nearly closes.
std::vector<int> BestPath(const Matches& matches, float stiffness) {
  const int sectors = matches.shares.rows, shifts = matches.shares.columns;
  // Beyond this, clutter rather than noise misleads the path.
  const float worth = std::min(matches.sector_energy, 12.0F);
  Matrix totals = Matrix::Zeros(2 * sectors + 1, shifts + 2 * kSteepest);
  std::ranges::fill(totals.values, -1e9F);
  std::fill_n(totals.row(0) + kSteepest, shifts, 0);
  const auto cost = [=](int step) { return stiffness * step * step; };
  for (int lap = 0; lap < 2 * sectors; ++lap) {
    const float* from = totals.row(lap) + kSteepest;
    float* to = totals.row(lap + 1) + kSteepest;
    for (int step = -kSteepest; step <= kSteepest; ++step) {
#pragma omp simd
      for (int i = 0; i < shifts; ++i) to[i] = Greater(to[i], from[i + step] - cost(step));
    }
    const float *shares = matches.shares.row(lap % sectors),
                *seen = matches.seen.row(lap % sectors);
    // The cap keeps a stronger neighbour, or ice, from luring the path away.
#pragma omp simd
    for (int i = 0; i < shifts; ++i) to[i] += worth * seen[i] * (Lesser(shares[i], 1.2F) - 0.5F);
  }
  std::vector<int> path(sectors);
  const float* last = totals.row(2 * sectors) + kSteepest;
  int at = std::max_element(last, last + shifts) - last;
  for (int lap = 2 * sectors - 1; lap >= sectors / 2; --lap) {
    path[lap % sectors] = at;
    const float* from = totals.row(lap) + kSteepest + at;
    int best = 0;
    for (int step = -kSteepest; step <= kSteepest; ++step) {
      if (from[step] - cost(step) > from[best] - cost(best)) best = step;
    }
    at += best;
  }
  return path;
}

struct Point {
  float x, y, weight;
};

// Robustly, since parts of a path may follow something else.
void FitOutline(const std::vector<Point>& points, const VesicleModel& model, Vesicle& vesicle) {
  constexpr int kAngles = 256;
  const int count = points.size(), parameters = ShapeParameters(vesicle, model);
  for (const float tolerance : {1000.0F, 40.0F, 20.0F, 12.0F, 8.0F, 8.0F}) {
    const Matrix by_angle = ShapeJacobian(vesicle, kAngles, parameters, parameters);
    Matrix jacobian = Matrix::Zeros(count, parameters), pulls = Matrix::Zeros(count, 1);
    std::vector<float> weights(count);
    for (int i = 0; i < count; ++i) {
      const auto [x, y, weight] = points[i];
      const int angle = std::lround(Turns(x - vesicle.x, y - vesicle.y) * kAngles) % kAngles;
      std::copy_n(by_angle.row(angle), parameters, jacobian.row(i));
      const float miss = DistanceOutside(vesicle, x, y);
      weights[i] = weight / (1 + miss * miss / (tolerance * tolerance));
      pulls(i, 0) = weights[i] * miss;
    }
    Matrix hessian = Gram(jacobian, weights), gradient = jacobian.Transposed() * pulls;
    AddShapePrior(vesicle, model, parameters, hessian, gradient);
    MoveShape(Solve(hessian, gradient).values, vesicle);
  }
}

}  // namespace

Vesicle Trace(Canvas& canvas, const Vesicle& vesicle, float reach, float stiffness) {
  const int knots = std::ceil(reach / kKnotAngstrom);
  const Matches matches = Match(canvas, vesicle, knots);
  const std::vector<int> path = BestPath(matches, stiffness);
  const int sectors = path.size();
  const Matrix& harmonics = Harmonics(sectors);
  const std::vector<float> outline = SafeOutline(vesicle, sectors);
  std::vector<Point> points(sectors);
  for (int i = 0; i < sectors; ++i) {
    constexpr float kErrorAngstrom = 6;
    const float distance = outline[i] + (path[i] - knots) * kKnotAngstrom;
    const float trust =
        matches.seen(i, path[i]) * std::clamp(matches.shares(i, path[i]), 0.1F, 1.0F);
    points[i] = {vesicle.x + distance * harmonics(i, 1), vesicle.y + distance * harmonics(i, 2),
                 trust * trust / (kErrorAngstrom * kErrorAngstrom)};
  }
  Vesicle traced = vesicle;
  FitOutline(points, canvas.model(), traced);
  SnapRing(traced);
  return traced;
}

}  // namespace thaw::subtraction
