#pragma once

// The building blocks of the other families, alone. Their parity checks tell a faulty library or
// card from a faulty kernel, and their rates are the ceilings against which kernels are judged.

#include <complex>
#include <cstdint>
#include <span>

#include "absl/status/statusor.h"
#include "worker/compute/device.h"

namespace thaw {

class Primitives : public Family {
 public:
  static constexpr char kName[] = "primitives";
  static const Primitives& OnCpu();

  // The least precision to which a product's factors may be rounded. Sums are in float32.
  enum class Factors { kFloat32, kTensorFloat32, kFloat16 };

  // These three return the seconds that the work takes once the data are on the device.

  // As in gemm.h.
  virtual absl::StatusOr<double> Multiply(int rows, int columns, int depth, Factors factors,
                                          const float* left, const float* right,
                                          float* product) const = 0;
  // As ImageFft::ForwardAboutCorner, for each image.
  virtual absl::StatusOr<double> Transform(int box, std::span<const float> images,
                                           std::span<std::complex<float>> spectra) const = 0;
  virtual absl::StatusOr<double> Copy(std::span<const float> from, std::span<float> to) const = 0;

  // Streams a matrix, of any size, through the device.
  virtual absl::Status SumRows(std::span<const float> matrix, std::span<float> sums) const = 0;
};

}  // namespace thaw
