#pragma once

#include <complex>
#include <memory>

#include "worker/compute/planes.h"

struct fftwf_plan_s;

namespace thaw {

// Whether a positive size has no prime factor above 7.
bool IsSmooth(int size);

// An even, smooth size of at least `size`. These lie closer together
// than those of FastFftSize, which matters for images of megapixels.
int SmoothFftSize(double size);

// Transforms of a real rectangle about pixel 0, unnormalised in both directions. Thread-safe.
class PlaneFft {
 public:
  PlaneFft(int width, int height) : width_(width), height_(height) {}

  AlignedVector<std::complex<float>> Forward(const Plane& plane) const;
  // Destroys the spectrum.
  void Inverse(AlignedVector<std::complex<float>>& spectrum, Plane& plane) const;

 private:
  int width_, height_;
};

}  // namespace thaw
