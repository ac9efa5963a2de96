#include "worker/compute/fft.h"

#include <fftw3.h>

#include <algorithm>

namespace thaw {
namespace {

fftwf_complex* Data(HalfSpectrum& spectrum) {
  return reinterpret_cast<fftwf_complex*>(spectrum.values.data());
}

// Copies a square image so that pixel (first, first) lands at (0, 0).
void Roll(const float* from, int size, int first, float* to) {
  for (int y = 0; y < size; ++y) {
    const float* row = from + (y + first) % size * size;
    std::rotate_copy(row, row + first, row + size, to + y * size);
  }
}

}  // namespace

int FastFftSize(double size) {
  for (int power = 2;; power *= 2) {
    for (const int factor : {4, 5, 6, 7}) {
      if (factor * power >= size) return factor * power;
    }
  }
}

ImageFft::ImageFft(int size) : size_(size) {
  AlignedVector<float> image(size * size);
  HalfSpectrum spectrum(size);
  fftwf_make_planner_thread_safe();
  // FFTW_MEASURE would change the rounding from run to run.
  forward_ = {fftwf_plan_dft_r2c_2d(size, size, image.data(), Data(spectrum), FFTW_ESTIMATE),
              fftwf_destroy_plan};
  inverse_ = {fftwf_plan_dft_c2r_2d(size, size, Data(spectrum), image.data(), FFTW_ESTIMATE),
              fftwf_destroy_plan};
}

HalfSpectrum ImageFft::Forward(std::span<const float> image) const {
  AlignedVector<float> rolled(image.size());
  Roll(image.data(), size_, size_ / 2, rolled.data());
  return ForwardAboutCorner(std::move(rolled));
}

std::vector<float> ImageFft::Inverse(HalfSpectrum spectrum) const {
  const AlignedVector<float> rolled = InverseAboutCorner(std::move(spectrum));
  std::vector<float> image(rolled.size());
  Roll(rolled.data(), size_, size_ - size_ / 2, image.data());
  return image;
}

HalfSpectrum ImageFft::ForwardAboutCorner(AlignedVector<float> image) const {
  HalfSpectrum spectrum(size_);
  fftwf_execute_dft_r2c(forward_.get(), image.data(), Data(spectrum));
  return spectrum;
}

AlignedVector<float> ImageFft::InverseAboutCorner(HalfSpectrum spectrum) const {
  AlignedVector<float> image(size_ * size_);
  fftwf_execute_dft_c2r(inverse_.get(), Data(spectrum), image.data());
  return image;
}

}  // namespace thaw
