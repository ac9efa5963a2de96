#pragma once

#include <complex>
#include <memory>
#include <span>
#include <vector>

#include "worker/compute/aligned_vector.h"

struct fftwf_plan_s;

namespace thaw {

// The transform of a real square image, with kernel exp(−2πi k·r) and r measured from pixel
// ⌊size/2⌋. Only kx ≥ 0 is stored.
struct HalfSpectrum {
  explicit HalfSpectrum(int size) : size(size), values(size * (size / 2 + 1)) {}

  // 0 ≤ x ≤ size/2 and |y| < size, in cycles per box.
  std::complex<float>& operator()(int x, int y) { return values[Index(x, y)]; }
  const std::complex<float>& operator()(int x, int y) const { return values[Index(x, y)]; }
  int Index(int x, int y) const { return (y < 0 ? y + size : y) * (size / 2 + 1) + x; }

  int size;
  AlignedVector<std::complex<float>> values;
};

// The least size of at least `size` that is quick to transform.
int FastFftSize(double size);

// Unnormalised in both directions. Thread-safe.
class ImageFft {
 public:
  explicit ImageFft(int size);

  HalfSpectrum Forward(std::span<const float> image) const;
  std::vector<float> Inverse(HalfSpectrum spectrum) const;
  // The same with r measured from pixel 0, which saves a copy.
  HalfSpectrum ForwardAboutCorner(AlignedVector<float> image) const;
  AlignedVector<float> InverseAboutCorner(HalfSpectrum spectrum) const;

 private:
  int size_;
  std::shared_ptr<fftwf_plan_s> forward_;
  std::shared_ptr<fftwf_plan_s> inverse_;
};

}  // namespace thaw
