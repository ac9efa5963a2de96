#pragma once

// Fourier-slice projection of up to sixteen models at once.

#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "worker/compute/lanes.h"
#include "worker/imaging/body.h"

namespace thaw {

// A slice's values at each frequency.
struct SliceValues {
  AlignedVector<Lanes> real, imaginary;
};

// Trilinear interpolation errs in proportion to the signal, and nearly all the signal is at low
// frequency. So there are two grids: a small one, finely sampled, and a wide one, less so.
class Projector {
 public:
  struct Extent {
    double radius_angstrom = 0;    // Of the bodies.
    double band_per_angstrom = 0;  // Of the images, before they are cropped.
    // Grids that need less memory than this spend the rest on finer sampling.
    double spare_bytes = 0;
  };

  explicit Projector(const Extent& extent);

  static double Bytes(const Extent& extent);

  // Fills a lane, with the body moved by minus `origin`. Different lanes may be filled at once.
  void SetModel(int lane, const Volume& body, const Vector3& origin_angstrom);
  // The same with what `transform` gives for a lattice, which is as Transform would.
  using Transformer =
      absl::FunctionRef<AlignedVector<std::complex<float>>(const TransformLattice&)>;
  void SetModel(int lane, const Vector3& origin_angstrom, Transformer transform);

  // The rest are thread-safe. Frequencies must be in ascending order of magnitude.
  SliceValues Cut(const Frequencies& frequencies, int chunks, const Rotation& rotation) const;
  std::span<const FourierGrid> grids() const { return grids_; }

 private:
  std::vector<FourierGrid> grids_;
};

}  // namespace thaw
