#pragma once

// Nonlinear Laplacian spectral analysis (Giannakis and Majda 2012; Dashti et al. 2014). Images are
// sorted along a coordinate, and each run of C neighbours makes one long image. Those are projected
// on their own diffusion map, and the two leading singular vectors give a clean frame for each
// image. All of it is linear in the images, so it is done on their transforms, and no frame is made
// until it is asked for.

#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/stages/manifold/diffusion.h"

namespace thaw::manifold {

// Images in a common frame. A spectrum is its real parts, then its imaginary parts.
struct Stack {
  int size() const { return gains.size() / frequencies; }
  const float* Filtered(int64_t image) const { return &filtered[2 * image * frequencies]; }
  const float* Gains(int64_t image) const { return &gains[image * frequencies]; }
  Stack Among(std::span<const int> images) const;

  int frequencies = 1;
  AlignedVector<float> filtered;  // CTF · image
  AlignedVector<float> gains;     // CTF²
  AlignedVector<float> power;     // |image|², or nothing.
};

// Σ |CTFⱼ · imageᵢ − CTFᵢ · imageⱼ|², which is zero for two images of the same thing. It needs
// the stack's power.
absl::StatusOr<Distances> DefocusTolerantDistances(const Manifolds& loops, const Stack& stack);

class Nlsa {
 public:
  static constexpr int kLeastImages = 20;
  static constexpr float kWienerConstant = 0.2F;

  // C, for a stack of this size.
  static int Window(int images);

  static absl::StatusOr<Nlsa> Along(const Manifolds& loops, const Stack& stack,
                                    const Distances& distances, std::span<const float> coordinate);

  // The coordinate rises with the frames. 2C images at its ends have none.
  int frames() const { return weights_.size() / parts_; }
  int ImageOf(int frame) const { return order_[frame + parts_ / 2 - 1]; }

  // The spectra of these frames, one after another.
  AlignedVector<float> Spectra(std::span<const int> frames) const;

  // τ from 0 to 1 for each frame: the diffusion map of the frames, each scaled to unit length, is
  // fitted by aₚ cos(p π τ) + bₚ for p up to 3. On the whole it rises with the frames.
  absl::StatusOr<std::vector<float>> Positions(const Manifolds& loops) const;

 private:
  std::vector<int> order_;
  int parts_ = 0;                 // 2C
  AlignedVector<float> spectra_;  // Of the parts.
  std::vector<float> weights_;    // Of the parts in each frame.
};

}  // namespace thaw::manifold
