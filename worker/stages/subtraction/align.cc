#include "worker/stages/subtraction/align.h"

#include <algorithm>
#include <cmath>

#include "worker/stages/subtraction/outliers.h"
#include "worker/stages/subtraction/shape.h"

namespace thaw::subtraction {
namespace {

constexpr float kShadingDeviation = 0.08F;  // As a share of the amplitude.
constexpr float kComponentFreedom = 3;
constexpr int kCoreReach = 8;  // Samples: the bilayer and its first fringes.

Polar Without(Polar polar, const Matrix& model) {
  float* values = polar.values.values.data();
#pragma omp simd
  for (size_t i = 0; i < model.values.size(); ++i) {
    values[i] -= polar.seen.values[i] * model.values[i];
  }
  return polar;
}

// Weighted sums along one ray, of products of the residual r, the plain wall t and its slope s.
struct RaySums {
  float rt = 0, rs = 0, tt = 0, ts = 0, ss = 0;
};

class Alignment {
 public:
  // The canvas as one set of parameters sees it.
  struct View {
    Vesicle vesicle;
    Polar residual;
    std::vector<RaySums> sums;
    float energy = 0;
    float gain = 0;  // Twice the log posterior odds against no vesicle.
  };

  Alignment(Canvas& canvas, int ring)
      : canvas_(canvas),
        grid_(canvas.GridOf(ring)),
        model_(canvas.model(), grid_.projections, grid_.first_angstrom, kKnotAngstrom),
        weights_(Matrix::Zeros(grid_.angles, kWallSamples)),
        slope_(kWallSamples) {
    std::ranges::fill(weights_.values, 1);
    const float* wall = model_.plain();
    for (int j = 2; j + 2 < kWallSamples; ++j) {
      if (grid_.areas[j - 2] == 0) continue;
      slope_[j] =
          (8 * (wall[j - 1] - wall[j + 1]) - wall[j - 2] + wall[j + 2]) / 12 / kKnotAngstrom;
    }
  }

  Polar Residual(const Vesicle& vesicle) const {
    return Without(canvas_.SampleWall(vesicle), model_.Of(vesicle, grid_.angles));
  }

  void JudgeOutliers(const Vesicle& vesicle) {
    weights_ = OutlierWeights(Residual(vesicle), grid_);
  }

  View Look(const Vesicle& vesicle) const {
    const Matrix model = model_.Of(vesicle, grid_.angles);
    View view{vesicle, Without(canvas_.SampleWall(vesicle), model),
              std::vector<RaySums>(grid_.angles)};
    const float *t = model_.plain(), *s = slope_.data(), *areas = grid_.areas.data();
    for (int i = 0; i < grid_.angles; ++i) {
      const float *r = view.residual.values.row(i), *seen = view.residual.seen.row(i);
      const float *m = model.row(i), *weights = weights_.row(i);
      float rt = 0, rs = 0, tt = 0, ts = 0, ss = 0, rm = 0, mm = 0;
#pragma omp simd reduction(+ : rt, rs, tt, ts, ss, rm, mm)
      for (int j = 0; j < kWallSamples; ++j) {
        const float w = weights[j] * seen[j] * areas[j];
        rt += w * r[j] * t[j];
        rs += w * r[j] * s[j];
        tt += w * t[j] * t[j];
        ts += w * t[j] * s[j];
        ss += w * s[j] * s[j];
        rm += w * r[j] * m[j];
        mm += w * m[j] * m[j];
      }
      view.sums[i] = {rt, rs, tt, ts, ss};
      view.energy += mm;
      view.gain += 2 * rm + mm;
    }
    view.gain -= ShapePenalty(vesicle, canvas_.model());
    for (const float term : vesicle.shading) view.gain -= term * term * ShadingPrecision(vesicle);
    return view;
  }

  // Returns the vesicle after one step, and what that should gain.
  std::pair<Vesicle, float> Step(const View& view, float damping) const {
    Vesicle vesicle = view.vesicle;
    const VesicleModel& model = canvas_.model();
    const int shape = ShapeParameters(vesicle, model);
    // Shading has no wavelength under 900 Å, which is far longer than a protein.
    const int light =
        model.spherical ? 1 : 1 + 2 * std::clamp(vesicle.ring / 24, 1, kMaxShadingOrder);
    const Matrix& harmonics = Harmonics(grid_.angles);
    // A ray's strength and shift are all that the parameters change. The Jacobian of
    // those two is multiplied by each ray's own 2 × 2 Hessian, and a last column gives the
    // gradient.
    const Matrix jacobian = [&] {
      Matrix both = ShapeJacobian(vesicle, grid_.angles, shape, shape + light);
      for (int i = 0; i < grid_.angles; ++i)
        std::copy_n(harmonics.row(i), light, both.row(i) + shape);
      return both;
    }();
    const int count = shape + light;
    Matrix for_shape = Matrix::Zeros(grid_.angles, count + 1), for_light = for_shape;
    for (int i = 0; i < grid_.angles; ++i) {
      const RaySums& sums = view.sums[i];
      const float a = vesicle.amplitude;
      for (int j = 0; j < count; ++j) {
        for_shape(i, j) = jacobian(i, j) * a * (j < shape ? a * sums.ss : sums.ts);
        for_light(i, j) = jacobian(i, j) * (j < shape ? a * sums.ts : sums.tt);
      }
      for_shape(i, count) = a * sums.rs;
      for_light(i, count) = sums.rt;
    }
    const Matrix transposed = jacobian.Transposed();
    const Matrix upper = transposed.Rows(0, shape) * for_shape;
    const Matrix lower = transposed.Rows(shape, light) * for_light;
    Matrix hessian = Matrix::Zeros(count, count), gradient = Matrix::Zeros(count, 1);
    for (int i = 0; i < count; ++i) {
      const float* row = i < shape ? upper.row(i) : lower.row(i - shape);
      std::copy_n(row, count, hessian.row(i));
      gradient(i, 0) = row[count];
    }
    for (int i = 3; i < shape; i += 2) {
      vesicle.precisions[(i - 3) / 2] = (hessian(i, i) + hessian(i + 1, i + 1)) / 2;
    }
    AddShapePrior(vesicle, model, shape, hessian, gradient);
    for (int i = 1; i < light; ++i) {
      hessian(shape + i, shape + i) += ShadingPrecision(vesicle);
      gradient(shape + i, 0) -= ShadingPrecision(vesicle) * vesicle.shading[i - 1];
    }
    for (int i = 0; i < count; ++i) hessian(i, i) *= 1 + damping;

    const Matrix step = Solve(hessian, gradient);
    MoveShape(std::span(step.values).first(shape), vesicle);
    vesicle.amplitude = std::max(vesicle.amplitude + step(shape, 0), vesicle.amplitude / 4);
    for (int i = 1; i < light; ++i) vesicle.shading[i - 1] += step(shape + i, 0);
    return {vesicle, (step.Transposed() * gradient)(0, 0)};
  }

  Vesicle Assess(const View& view) const {
    Vesicle vesicle = view.vesicle;
    vesicle.score = std::sqrt(std::max(0.0F, view.gain));
    vesicle.energy = view.energy;
    vesicle.visible = 0;
    for (int i = 0; i < grid_.angles; ++i) vesicle.visible += view.residual.seen(i, kOutlineSample);
    vesicle.visible /= grid_.angles;
    vesicle.gaps = Gaps(view);
    CompareProfile(view, vesicle);
    return vesicle;
  }

 private:
  static float ShadingPrecision(const Vesicle& vesicle) {
    const float deviation = kShadingDeviation * vesicle.amplitude;
    return 1 / (deviation * deviation + 1e-30F);
  }

  // Counts sectors whose membrane is under half as strong as the mean, by more than noise explains.
  float Gaps(const View& view) const {
    constexpr int kSectors = 16;
    const std::vector<float> shading = Shading(view.vesicle, grid_.angles);
    float missing = 0, all = 1e-3F;
    for (int sector = 0; sector < kSectors; ++sector) {
      float excess = 0, tt = 1e-20F, seen = 0;
      const int rays = grid_.angles / kSectors;
      for (int i = sector * rays; i < (sector + 1) * rays; ++i) {
        const RaySums& sums = view.sums[i];
        excess += sums.rt + sums.tt * shading[i];
        tt += sums.tt;
        seen += view.residual.seen(i, kOutlineSample);
      }
      all += seen;
      if (excess / tt + 0.7F / std::sqrt(tt) < -view.vesicle.amplitude / 2) missing += seen;
    }
    return missing / all;
  }

  // Sets `residual` and `solid`, from the residual's mean over angles.
  void CompareProfile(const View& view, Vesicle& vesicle) const {
    std::vector<float> sum(kWallSamples), weight(kWallSamples, 1e-6F);
    for (int i = 0; i < grid_.angles; ++i) {
      const float *r = view.residual.values.row(i), *seen = view.residual.seen.row(i);
      const float* weights = weights_.row(i);
#pragma omp simd
      for (int j = 0; j < kWallSamples; ++j) {
        sum[j] += weights[j] * r[j];
        weight[j] += weights[j] * seen[j];
      }
    }
    float left = 0, power = 1e-20F;
    for (int j = kOutlineSample - kCoreReach; j <= kOutlineSample + kCoreReach; ++j) {
      const float wall = vesicle.amplitude * model_.plain()[j];
      left += grid_.areas[j] * sum[j] * sum[j] / weight[j];
      power += grid_.areas[j] * weight[j] * wall * wall;
    }
    vesicle.residual = left / power;

    for (int j = 0; j < kWallSamples; ++j) {
      sum[j] = sum[j] / weight[j] + vesicle.amplitude * model_.plain()[j];
      weight[j] *= grid_.areas[j];
    }
    vesicle.solid = LooksSolid(sum, weight, vesicle.ring);
  }

  // Whether a filled sphere explains most of a ring's profile, and more than a membrane does. The
  // first condition spares a stack of membranes, which is also dark inside.
  bool LooksSolid(std::span<const float> profile, std::span<const float> weights, int ring) const {
    // The knots fill a large sphere only to 120 Å below its surface, so the test stays above that.
    const int first = ring <= kKnots / 2 ? 0 : kOutlineSample - 12, end = kOutlineSample + 14;
    const auto explained = [&](const float* shape) {
      float product = 0, norm = 1e-30F;
      for (int j = first; j < end; ++j) {
        product += weights[j] * profile[j] * shape[j];
        norm += weights[j] * shape[j] * shape[j];
      }
      return product * std::abs(product) / norm;
    };
    const Matrix solids = SolidProfiles(canvas_.model().before_ctf) * grid_.projections;
    float best = 0;
    for (int row = 0; row < solids.rows; ++row) best = std::max(best, explained(solids.row(row)));
    // Interpolation and the filter leave about this much noise in each sample.
    const float signal = explained(profile.data()) - 0.75F * (end - first);
    // A sphere explains up to three quarters of a small, thick membrane, and 95% of ice. Where its
    // fringes are only a guess, the test is less sure, and leans toward membranes.
    const float most = canvas_.model().before_ctf ? 0.8F : 0.87F;
    return best > explained(model_.plain()) + 2 && best > most * signal;
  }

  Canvas& canvas_;
  const WallGrid& grid_;
  RayModel model_;
  Matrix weights_;
  std::vector<float> slope_;  // How the plain wall changes as the outline moves outward.
};

}  // namespace

Vesicle Align(Canvas& canvas, Vesicle vesicle, bool robust, int steps) {
  constexpr float kWorthwhile = 0.5F;
  SnapRing(vesicle);
  Alignment alignment(canvas, vesicle.ring);
  if (robust) alignment.JudgeOutliers(vesicle);
  Alignment::View view = alignment.Look(vesicle);
  float damping = 1e-3F;
  for (int step = 0; step < steps; ++step) {
    const auto [moved, promise] = alignment.Step(view, damping);
    view.vesicle.precisions = moved.precisions;
    if (promise < kWorthwhile) break;
    Alignment::View trial = alignment.Look(moved);
    // Interpolation makes the gain a little rough, so a short step is taken on trust.
    if (trial.gain > view.gain || promise < 30) {
      view = std::move(trial);
      damping /= 4;
      if (promise < 4) break;
    } else {
      damping = std::max(0.3F, 6 * damping);
    }
  }
  return alignment.Assess(view);
}

Evidence EvidenceOf(const Polar& residual, const WallGrid& grid) {
  Matrix weighted = OutlierWeights(residual, grid);
  Evidence evidence{.weights = std::vector<float>(grid.angles)};
  for (int i = 0; i < grid.angles; ++i) {
    float* w = weighted.row(i);
    const float *r = residual.values.row(i), *seen = residual.seen.row(i);
    // The largest weight near the wall: an overestimated Hessian only shortens a step.
    for (int j = kOutlineSample - kCoreReach; j <= kOutlineSample + kCoreReach; j += 4) {
      evidence.weights[i] = std::max(evidence.weights[i], w[j] * seen[j]);
    }
#pragma omp simd
    for (int j = 0; j < kWallSamples; ++j) w[j] *= grid.areas[j] * r[j];
  }
  evidence.gradients = weighted * grid.projections.Transposed();
  return evidence;
}

void FitComponents(Canvas& canvas, Vesicle& vesicle) {
  const VesicleModel& model = canvas.model();
  const int count = model.cores.rows;
  if (count == 0) return;
  const WallGrid& grid = canvas.GridOf(vesicle.ring);
  const Evidence evidence = EvidenceOf(Alignment(canvas, vesicle.ring).Residual(vesicle), grid);
  const Matrix angular =
      model.angular * Harmonics(grid.angles).Transposed().Rows(0, kComponentWaves);
  const Matrix radial = model.radial.Transposed();
  Matrix gradient =
      model.cores * (angular * evidence.gradients * radial).Reshaped(model.cores.columns, 1);
  Matrix hessian =
      model.cores *
      Kronecker(Gram(angular.Transposed(), evidence.weights), model.radial * grid.gram * radial) *
      model.cores.Transposed();
  gradient.Scale(vesicle.amplitude);
  hessian.Scale(vesicle.amplitude * vesicle.amplitude);
  // A Student t prior: a vesicle that has proved unusual is given more room.
  float squares = 0;
  for (const float component : vesicle.components) squares += component * component;
  const float precision =
      std::min(1.0F, (kComponentFreedom + count / 2.0F) / (kComponentFreedom + squares));
  for (int k = 0; k < count; ++k) {
    hessian(k, k) += precision;
    gradient(k, 0) -= precision * vesicle.components[k];
  }
  const Matrix step = Solve(hessian, gradient);
  for (int k = 0; k < count; ++k) vesicle.components[k] += step(k, 0);
}

}  // namespace thaw::subtraction
