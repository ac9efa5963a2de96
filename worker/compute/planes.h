#pragma once

// Whole operations on micrographs: rectangular images, too large to come in batches.

#include <complex>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/compute/aligned_vector.h"
#include "worker/compute/device.h"
#include "worker/physics/plane_formulas.h"

namespace thaw {

// Row-major, with x fastest.
struct Plane {
  Plane() = default;
  Plane(int width, int height)
      : width(width), height(height), values(static_cast<size_t>(width) * height) {}

  float* row(int y) { return values.data() + static_cast<size_t>(y) * width; }
  const float* row(int y) const { return values.data() + static_cast<size_t>(y) * width; }

  int width = 0, height = 0;
  AlignedVector<float> values;
};

// A real function of |k|, at even steps from 0. The last of its two or more values goes on.
struct RadialGain {
  float step_cycles_per_pixel = 1;
  std::vector<float> values;
};

struct Stamp {
  PolarStamp place;
  std::vector<float> outline, table;
};

// The transform of a plane about pixel 0. It stays on its device, and is for one thread.
class PlaneSpectrum {
 public:
  // For each pixel, the largest value that any filter gave, and the first filter that gave it.
  struct Best {
    Plane value, filter;
  };

  virtual ~PlaneSpectrum() = default;

  // Unnormalised, with width/2 + 1 values in a row.
  virtual absl::StatusOr<AlignedVector<std::complex<float>>> Values() const = 0;

  // The filtered plane on a grid that covers the same area with no more pixels than before.
  virtual absl::StatusOr<Plane> Filter(const RadialGain& gain, int width, int height) const = 0;

  virtual absl::StatusOr<Best> BestOf(std::span<const RadialGain> filters) const = 0;
};

class Planes : public Family {
 public:
  static constexpr char kName[] = "planes";
  static const Planes& OnCpu();

  // Both sizes must be even.
  virtual absl::StatusOr<std::unique_ptr<PlaneSpectrum>> Transform(const Plane& plane) const = 0;

  // Adds the stamps, in order. A pixel that none reaches keeps its value.
  virtual absl::Status Paint(std::span<const Stamp> stamps, Plane& plane) const = 0;

  // SplineAt(map(x)) for each pixel x. That blurs a little, and equally wherever it lands.
  virtual absl::StatusOr<Plane> Warp(const Plane& plane, const AffineMap& map) const = 0;
};

}  // namespace thaw
