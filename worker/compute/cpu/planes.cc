#include "worker/compute/planes.h"

#include <algorithm>
#include <limits>

#include "worker/compute/cpu/plane_loops.h"
#include "worker/compute/plane_fft.h"

namespace thaw {
namespace {

class CpuSpectrum : public PlaneSpectrum {
 public:
  explicit CpuSpectrum(const Plane& plane)
      : width_(plane.width),
        height_(plane.height),
        values_(PlaneFft(width_, height_).Forward(plane)) {}

  absl::StatusOr<AlignedVector<std::complex<float>>> Values() const override { return values_; }

  absl::StatusOr<Plane> Filter(const RadialGain& gain, int width, int height) const override {
    Plane plane(width, height);
    AlignedVector<std::complex<float>> scratch((width / 2 + 1) * static_cast<size_t>(height));
    FilterInto(gain, PlaneFft(width, height), scratch, plane);
    return plane;
  }

  absl::StatusOr<Best> BestOf(std::span<const RadialGain> filters) const override {
    Best best{Plane(width_, height_), Plane(width_, height_)};
    std::ranges::fill(best.value.values, std::numeric_limits<float>::lowest());
    const PlaneFft fft(width_, height_);
    Plane plane(width_, height_);
    AlignedVector<std::complex<float>> scratch(values_.size());
    for (size_t i = 0; i < filters.size(); ++i) {
      FilterInto(filters[i], fft, scratch, plane);
      cpu::KeepLargest(plane, i, best);
    }
    return best;
  }

 private:
  void FilterInto(const RadialGain& gain, const PlaneFft& fft,
                  AlignedVector<std::complex<float>>& scratch, Plane& plane) const {
    const size_t from_pitch = width_ / 2 + 1, to_pitch = plane.width / 2 + 1;
    for (int row = 0; row < plane.height; ++row) {
      const int cycles = SignedCycles(row, plane.height);
      cpu::FilterRow(gain, 1.0F / width_, static_cast<float>(cycles) / height_,
                     IsCutNyquist(-cycles, plane.height, height_) ? 0 : 1.0F / width_ / height_,
                     {&values_[(cycles + height_) % height_ * from_pitch], to_pitch},
                     &scratch[row * to_pitch]);
      if (plane.width < width_) scratch[(row + 1) * to_pitch - 1] = 0;
    }
    fft.Inverse(scratch, plane);
  }

  int width_, height_;
  AlignedVector<std::complex<float>> values_;
};

class CpuPlanes : public Planes {
 public:
  absl::StatusOr<std::unique_ptr<PlaneSpectrum>> Transform(const Plane& plane) const override {
    return std::unique_ptr<PlaneSpectrum>(std::make_unique<CpuSpectrum>(plane));
  }

  absl::Status Paint(std::span<const Stamp> stamps, Plane& plane) const override {
    for (const Stamp& stamp : stamps) cpu::PaintStamp(stamp, plane);
    return absl::OkStatus();
  }

  absl::StatusOr<Plane> Warp(const Plane& plane, const AffineMap& map) const override {
    Plane warped(plane.width, plane.height);
    cpu::Warp(plane, map, warped);
    return warped;
  }
};

}  // namespace

const Planes& Planes::OnCpu() {
  static const CpuPlanes planes;
  return planes;
}

}  // namespace thaw
