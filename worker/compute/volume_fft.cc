#include "worker/compute/volume_fft.h"

#include <fftw3.h>

#include <algorithm>
#include <cmath>

namespace thaw {
namespace {

using Complex = std::complex<float>;

constexpr int kBundle = 8;  // Lines transformed at once: a cache line of each row that they cross.

fftwf_complex* Raw(AlignedVector<Complex>& values) {
  return reinterpret_cast<fftwf_complex*>(values.data());
}

// Value i of line j is at data[j · line + i · step].
template <typename T>
struct Strided {
  T* data;
  int64_t line, step;
};

}  // namespace

// One thread's buffers.
struct VolumeFft::Lines {
  explicit Lines(int period)
      : pitch(period + 8 - period % 4), in(kBundle * pitch), out(in.size()), reals(in.size()) {}

  // Spreads each line's values over `from_places` of `source`, runs, and collects `to_places`.
  template <typename From, typename To>
  void Transform(int count, Strided<const From> from, std::span<const int> from_places,
                 AlignedVector<From>& source, const auto& run, const AlignedVector<To>& result,
                 std::span<const int> to_places, Strided<To> to) {
    for (int first = 0; first < count; first += kBundle) {
      const int lines = std::min(kBundle, count - first);
      std::ranges::fill(source, From{});
      for (size_t i = 0; i < from_places.size(); ++i) {
        const From* value = from.data + first * from.line + i * from.step;
        From* place = &source[from_places[i]];
        for (int j = 0; j < lines; ++j) place[j * pitch] = value[j * from.line];
      }
      run();
      for (size_t i = 0; i < to_places.size(); ++i) {
        To* value = to.data + first * to.line + i * to.step;
        const To* place = &result[to_places[i]];
        for (int j = 0; j < lines; ++j) value[j * to.line] = place[j * pitch];
      }
    }
  }

  void Transform(const Plan& plan, int count, Strided<const Complex> from,
                 std::span<const int> from_places, std::span<const int> to_places,
                 Strided<Complex> to) {
    const auto run = [&] { fftwf_execute_dft(plan.get(), Raw(in), Raw(out)); };
    Transform(count, from, from_places, in, run, out, to_places, to);
  }

  int pitch;  // Not a power of two, which would put all the lines in one set of the cache.
  AlignedVector<Complex> in, out;
  AlignedVector<float> reals;
};

VolumeFft::VolumeFft(int size, int radius) : VolumeFft(size, size, {radius, 1}, false) {}

VolumeFft VolumeFft::ForSlices(int size, int period, double band) {
  return {size, period, SliceGrid::Covering(band, static_cast<double>(period) / size), true};
}

VolumeFft::VolumeFft(int size, int period, const SliceGrid& grid, bool for_slices)
    : size_(size),
      period_(period),
      grid_(grid),
      reach_(std::min(grid.radius, (period - 1) / 2)),
      gain_(size, 1),
      voxel_places_(size),
      frequency_places_(2 * reach_ + 1) {
  for (int i = 0; i < size; ++i) {
    const int position = i - size / 2;
    voxel_places_[i] = (position + period) % period;
    const double angle = kPi * position / period;
    if (for_slices && position != 0) gain_[i] = std::pow(angle / std::sin(angle), 2);
  }
  for (int k = -reach_; k <= reach_; ++k) frequency_places_[k + reach_] = (k + period) % period;

  Lines lines(period);
  const int pitch = lines.pitch;
  fftwf_make_planner_thread_safe();
  const auto own = [](fftwf_plan plan) { return Plan(plan, fftwf_destroy_plan); };
  const auto complex = [&](int sign) {
    return own(fftwf_plan_many_dft(1, &period, kBundle, Raw(lines.in), nullptr, 1, pitch,
                                   Raw(lines.out), nullptr, 1, pitch, sign, FFTW_ESTIMATE));
  };
  forward_ = complex(FFTW_FORWARD);
  backward_ = complex(FFTW_BACKWARD);
  from_real_ =
      own(fftwf_plan_many_dft_r2c(1, &period, kBundle, lines.reals.data(), nullptr, 1, pitch,
                                  Raw(lines.out), nullptr, 1, pitch, FFTW_ESTIMATE));
  to_real_ = own(fftwf_plan_many_dft_c2r(1, &period, kBundle, Raw(lines.in), nullptr, 1, pitch,
                                         lines.reals.data(), nullptr, 1, pitch, FFTW_ESTIMATE));
}

VolumeSpectrum VolumeFft::Forward(std::span<const float> map) const {
  const int64_t n = size_;
  const int width = frequency_places_.size();
  const std::span<const int> upper = std::span(frequency_places_).subspan(reach_);
  AlignedVector<Complex> planes(upper.size() * n * n);
  VolumeSpectrum spectrum(grid_.voxels());
#pragma omp parallel
  {
    Lines lines(period_);
    std::vector<float> sheet(n * n);
    AlignedVector<Complex> rows(n * width);
#pragma omp for schedule(dynamic)
    for (int y = 0; y < n; ++y) {
      for (int z = 0; z < n; ++z) {
        const float gain = gain_[y] * gain_[z] / (n * n * n);
        const float* row = &map[(z * n + y) * n];
#pragma omp simd
        for (int x = 0; x < n; ++x) sheet[z * n + x] = row[x] * gain_[x] * gain;
      }
      const auto run = [&] {
        fftwf_execute_dft_r2c(from_real_.get(), lines.reals.data(), Raw(lines.out));
      };
      lines.Transform<float, Complex>(n, {sheet.data(), 1, n}, voxel_places_, lines.reals, run,
                                      lines.out, upper, {&planes[y * n], 1, n * n});
    }
#pragma omp for schedule(dynamic)
    for (int z = 0; z <= reach_; ++z) {
      lines.Transform(forward_, n, {&planes[z * n * n], n, 1}, voxel_places_, frequency_places_,
                      {rows.data(), width, 1});
      lines.Transform(forward_, width, {rows.data(), 1, width}, voxel_places_, frequency_places_,
                      {&spectrum[grid_.Index(-reach_, -reach_, z)], 1, grid_.side()});
    }
  }
  return spectrum;
}

std::vector<float> VolumeFft::Inverse(const VolumeSpectrum& spectrum) const {
  const int64_t n = size_;
  const int width = frequency_places_.size();
  const std::span<const int> upper = std::span(frequency_places_).subspan(reach_);
  const float scale = std::pow(static_cast<double>(size_) / period_, 3);
  AlignedVector<Complex> planes(upper.size() * n * n);
  std::vector<float> map(n * n * n);
#pragma omp parallel
  {
    Lines lines(period_);
    std::vector<float> sheet(n * n);
    AlignedVector<Complex> rows(n * width);
#pragma omp for schedule(dynamic)
    for (int z = 0; z <= reach_; ++z) {
      lines.Transform(backward_, width,
                      {&spectrum[grid_.Index(-reach_, -reach_, z)], 1, grid_.side()},
                      frequency_places_, voxel_places_, {rows.data(), 1, width});
      lines.Transform(backward_, n, {rows.data(), width, 1}, frequency_places_, voxel_places_,
                      {&planes[z * n * n], n, 1});
    }
#pragma omp for schedule(dynamic)
    for (int y = 0; y < n; ++y) {
      const auto run = [&] {
        fftwf_execute_dft_c2r(to_real_.get(), Raw(lines.in), lines.reals.data());
      };
      lines.Transform<Complex, float>(n, {&planes[y * n], 1, n * n}, upper, lines.in, run,
                                      lines.reals, voxel_places_, {sheet.data(), 1, n});
      for (int z = 0; z < n; ++z) {
        const float gain = gain_[y] * gain_[z] * scale;
        float* row = &map[(z * n + y) * n];
#pragma omp simd
        for (int x = 0; x < n; ++x) row[x] = sheet[z * n + x] * gain_[x] * gain;
      }
    }
  }
  return map;
}

}  // namespace thaw
