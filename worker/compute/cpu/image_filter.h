#pragma once

// Makes an image ready to be matched.

#include <optional>
#include <span>

#include "worker/compute/fft.h"
#include "worker/compute/search/plan.h"
#include "worker/physics/ctf.h"

namespace thaw::cpu {

// In units of the image's noise, bright, and moved by the pose's origin. Nothing if it is blank.
std::optional<HalfSpectrum> PrepareSpectrum(const ImageFft& fft, std::span<const float> image,
                                            int contrast_sign, const Pose& pose,
                                            double pixel_angstrom);

// Thread-safe. The tables must outlive it.
class ImageFilter {
 public:
  explicit ImageFilter(const search::FilterTables& tables)
      : tables_(tables), box_fft_(tables.box_size), padded_fft_(tables.padded_size) {}

  FilteredImage Apply(const HalfSpectrum& spectrum, const Ctf& ctf) const;

 private:
  HalfSpectrum Crop(std::span<const search::FilterTables::Tap> window, HalfSpectrum spectrum) const;

  const search::FilterTables& tables_;
  ImageFft box_fft_;
  ImageFft padded_fft_;
};

}  // namespace thaw::cpu
