#pragma once

// What a simulated image shows, as the transform of its projection up to the Nyquist circle.

#include <complex>
#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "worker/compute/fft.h"
#include "worker/physics/pose.h"
#include "worker/physics/volume.h"

namespace thaw::simulate {

// One model's 3D transform. The pose search's Projector cuts sixteen models at once, so for an
// image of one it would need eight times the memory and sixteen times the work.
class Specimen {
 public:
  // The more images it is for, the more finely it is worth sampling. `name` is for messages.
  static absl::StatusOr<Specimen> Make(const std::string& name, const Volume& density, bool is_map,
                                       int box_pixels, double pixel_angstrom, double images);

  // Both are centred on pixel 0.
  HalfSpectrum Project(const Rotation& rotation) const;
  // A few random blobs, together about as large as the model.
  HalfSpectrum Clump(uint64_t seed) const;

  int64_t bytes() const { return values_.size() * sizeof(values_[0]); }

 private:
  int box_pixels_ = 0;
  double box_angstrom_ = 0;
  double band_ = 0;  // In cycles per box.
  double lever_angstrom_ = 0;
  double period_angstrom_ = 0;
  int radius_ = 0;
  AlignedVector<std::complex<float>> values_;  // As Transform (imaging/body.h) lays them out.
};

}  // namespace thaw::simulate
