#pragma once

// The heavy loops of one projection direction. On the CPU each call uses one thread, since there
// are many directions.

#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/compute/aligned_vector.h"
#include "worker/compute/device.h"
#include "worker/physics/host_device.h"

namespace thaw {

// Lanczos's iteration on the symmetric diffusion matrix S. With W = exp(−D / bandwidth²) and its
// row sums q, W′ = W / (q qᵀ) has row sums r, and S = W′ / √(r rᵀ).
struct Krylov {
  // A fixed, irregular vector from which it starts.
  static THAW_HOST_DEVICE float Start(int i) {
    const uint32_t mixed = (i + 1U) * 2654435761U;
    return static_cast<int32_t>((mixed ^ mixed >> 15) * 2246822519U) * 0x1p-31F;
  }
  // A vector that orthogonalisation leaves shorter than this is rounding error, and becomes zero.
  static constexpr float kLeastLength = 1e-9F;

  // Orthonormal rows: S's leading eigenvector, which is √r, and then one for each step.
  std::vector<float> vectors;
  // Of S in those of the steps: entries (j, j), and (j − 1, j) with anything in the first place.
  std::vector<float> diagonal, beside;
};

class Manifolds : public Family {
 public:
  static constexpr char kName[] = "manifolds";
  static const Manifolds& OnCpu();

  // left · rightᵀ, of row-major matrices with `count` rows each.
  virtual absl::StatusOr<AlignedVector<float>> InnerProducts(
      int count, std::span<const float> left, std::span<const float> right) const = 0;

  // Of a symmetric matrix of squared distances. `steps` is less than `count`.
  virtual absl::StatusOr<Krylov> Diffuse(int count, std::span<const float> distances2,
                                         float bandwidth2, int steps) const = 0;

  // The sum of the flows (physics/flow_formulas.h) from each square frame to the next, in pixels:
  // an image of its x components, then one of its y components.
  virtual absl::StatusOr<std::vector<float>> Flow(int size, std::span<const float> frames,
                                                  float smoothness, int steps) const = 0;
};

}  // namespace thaw
