#include "worker/compute/plane_fft.h"

#include <fftw3.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <mutex>
#include <tuple>

namespace thaw {
namespace {

// A worker meets few shapes, so their plans are kept. FFTW_ESTIMATE leaves the arrays untouched.
fftwf_plan PlanFor(int width, int height, bool forward, float* plane, fftwf_complex* spectrum) {
  static std::mutex mutex;
  static auto& plans = *new std::map<std::tuple<int, int, bool>, fftwf_plan>();
  const std::scoped_lock lock(mutex);
  fftwf_plan& plan = plans[{width, height, forward}];
  if (plan == nullptr) {
    fftwf_make_planner_thread_safe();
    plan = forward ? fftwf_plan_dft_r2c_2d(height, width, plane, spectrum, FFTW_ESTIMATE)
                   : fftwf_plan_dft_c2r_2d(height, width, spectrum, plane, FFTW_ESTIMATE);
  }
  return plan;
}

}  // namespace

bool IsSmooth(int size) {
  for (const int prime : {2, 3, 5, 7}) {
    while (size % prime == 0) size /= prime;
  }
  return size == 1;
}

int SmoothFftSize(double size) {
  const int step = size > 200 ? 8 : 2;  // FFTW's vector code is much slower without factors of 2.
  int result = step * static_cast<int>(std::max(1.0, std::ceil(size / step)));
  while (!IsSmooth(result)) result += step;
  return result;
}

AlignedVector<std::complex<float>> PlaneFft::Forward(const Plane& plane) const {
  AlignedVector<std::complex<float>> spectrum((width_ / 2 + 1) * static_cast<size_t>(height_));
  auto* from = const_cast<float*>(plane.values.data());  // A forward transform only reads it.
  auto* to = reinterpret_cast<fftwf_complex*>(spectrum.data());
  fftwf_execute_dft_r2c(PlanFor(width_, height_, true, from, to), from, to);
  return spectrum;
}

void PlaneFft::Inverse(AlignedVector<std::complex<float>>& spectrum, Plane& plane) const {
  auto* from = reinterpret_cast<fftwf_complex*>(spectrum.data());
  float* to = plane.values.data();
  fftwf_execute_dft_c2r(PlanFor(width_, height_, false, to, from), from, to);
}

}  // namespace thaw
