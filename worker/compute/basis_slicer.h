#pragma once

// Fits images by a linear combination of volumes. For one image let y be its samples, and Q the
// volumes' slices times the transfer function, both whitened and with real and imaginary parts as
// separate rows. The image's products are QᵀQ and yᵀQ. From those the caller finds the mean v and
// second moment T of its coefficients, and the gradient y·vᵀ − Q·T is back-projected.

#include <memory>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "worker/compute/device.h"
#include "worker/compute/slice_samples.h"
#include "worker/physics/slice_grid.h"

namespace thaw {

// The transforms of several volumes. A voxel holds their real parts, then their imaginary parts.
struct BasisGrid {
  static constexpr int kColumnMultiple = 8;
  static constexpr int kMostColumns = 24;

  BasisGrid(const SliceGrid& grid, int columns)
      : grid(grid), columns(columns), values(grid.voxels() * 2 * columns) {}

  // Floats in an image's products or moments: a square matrix, then a vector.
  int record_size() const { return (columns + 1) * columns; }

  SliceGrid grid;
  int columns;
  AlignedVector<float> values;
};

struct Residuals {
  BasisGrid gradient;  // Plane z = 0 lacks the samples' mirror images.
  // By frequency, over the images: Σ transfer² · E|y − Q·v|², whitened, and Σ transfer².
  std::vector<double> misfit, weight;
};

// Keeps the basis and the gradient on the device. For one thread, and uses all cores. On the CPU,
// results do not depend on their number. `images` holds SliceFrequencies::size() samples for each
// rotation.
class BasisSlicer {
 public:
  // Gets the products of consecutive images, from number `first`, and fills in their moments.
  // May be called from several threads at once.
  using Respond =
      absl::FunctionRef<void(int first, std::span<const float> products, std::span<float> moments)>;

  virtual ~BasisSlicer() = default;

  virtual absl::Status Correlate(std::span<const SliceSample> images,
                                 std::span<const Rotation> rotations,
                                 std::span<float> products) = 0;

  virtual absl::Status AddResiduals(std::span<const SliceSample> images,
                                    std::span<const Rotation> rotations, Respond respond) = 0;
  // Once, after the last AddResiduals.
  virtual absl::StatusOr<Residuals> TakeResiduals() = 0;
};

class BasisSlicing : public Family {
 public:
  static constexpr char kName[] = "basis_slicing";
  static const BasisSlicing& OnCpu();

  // `whitening` is a factor for each of the frequencies, which the grid must cover.
  virtual absl::StatusOr<std::unique_ptr<BasisSlicer>> Start(const SliceFrequencies& frequencies,
                                                             std::span<const float> whitening,
                                                             BasisGrid basis) const = 0;
};

}  // namespace thaw
