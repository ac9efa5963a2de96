#include "worker/compute/manifolds.h"

#include <cmath>

#include "proto/status_macros.h"
#include "worker/parity/check.h"

namespace thaw {
namespace {

absl::StatusOr<Trial> TryInnerProducts(const Device& device, int scale) {
  const int count = 37 * std::sqrt(scale), depth = 203;
  const std::vector<float> left = TrialValues(count * depth, 1);
  const std::vector<float> right = TrialValues(count * depth, 2);
  const Stopwatch stopwatch;
  THAW_ASSIGN_OR_RETURN(const AlignedVector<float> products,
                        device.Get<Manifolds>().InnerProducts(count, left, right));
  return Trial{
      {products.begin(), products.end()}, 2e-9 * count * count * depth, stopwatch.Seconds()};
}

absl::StatusOr<Trial> TryDiffusion(const Device& device, int scale) {
  constexpr int kDimensions = 6, kSteps = 3;
  const int count = 45 * std::sqrt(scale);
  const std::vector<float> points = TrialValues(count * kDimensions, 3);
  std::vector<float> distances2(count * count);
  for (int i = 0; i < count * count; ++i) {
    for (int a = 0; a < kDimensions; ++a) {
      distances2[i] += std::pow(points[a * count + i / count] - points[a * count + i % count], 2);
    }
  }
  const Stopwatch stopwatch;
  THAW_ASSIGN_OR_RETURN(const Krylov krylov,
                        device.Get<Manifolds>().Diffuse(count, distances2, 1.5, kSteps));
  Trial trial{krylov.vectors, 1e-6 * count * count, stopwatch.Seconds()};
  trial.values.insert(trial.values.end(), krylov.diagonal.begin(), krylov.diagonal.end());
  trial.values.insert(trial.values.end(), krylov.beside.begin() + 1, krylov.beside.end());
  return trial;
}

absl::StatusOr<Trial> TryFlow(const Device& device, int scale) {
  const int size = 13 * std::sqrt(scale), steps = scale == 1 ? 3 : 30;
  const std::vector<float> frames = TrialValues(3 * size * size, 4);
  Trial trial{.work = 2e-6 * size * size};
  const Stopwatch stopwatch;
  THAW_ASSIGN_OR_RETURN(trial.values, device.Get<Manifolds>().Flow(size, frames, 0.5, steps));
  trial.seconds = stopwatch.Seconds();
  return trial;
}

}  // namespace

void AddManifoldsChecks(std::vector<ParityCheck>& checks) {
  const std::string family = Manifolds::kName;
  checks.insert(checks.end(), {{family, "inner products", 1e-5, "GFLOP", TryInnerProducts},
                               {family, "diffusion", 1e-4, "million pairs", TryDiffusion},
                               {family, "optical flow", 1e-5, "megapixels", TryFlow}});
}

}  // namespace thaw
