#include "worker/compute/exposure_sum.h"

#include "worker/compute/cpu/plane_loops.h"
#include "worker/compute/plane_fft.h"

namespace thaw {
namespace {

using Spectrum = AlignedVector<std::complex<float>>;

class CpuSum : public ExposureSum {
 public:
  CpuSum(int width, int height)
      : width_(width), height_(height), pitch_(width / 2 + 1), sum_(pitch_ * height) {}

  absl::Status Add(const Plane& image, const AffineMap& map,
                   const ExposureWeight& weight) override {
    const PlaneFft fft(width_, height_);
    Spectrum spectrum = fft.Forward(image);
    if (!map.IsShift()) spectrum = fft.Forward(Warped(spectrum, map));
    const auto across = ShiftPhases(width_, map.IsShift() ? map.x : 0);
    const auto down = ShiftPhases(height_, map.IsShift() ? map.y : 0);
    const float scale = 1.0F / width_ / height_;
    Spectrum line(pitch_);
    for (int row = 0; row < height_; ++row) {
      const int cycles = SignedCycles(row, height_);
      const std::span from(&spectrum[row * pitch_], pitch_);
      cpu::FilterRow(weight.radial, 1.0F / width_, static_cast<float>(cycles) / height_, scale,
                     from, line.data());
      for (int x = 0; std::abs(cycles) < weight.rows && x < weight.columns; ++x) {
        line[x] = from[x] * (scale * weight.block[(cycles + weight.rows - 1) * weight.columns + x]);
      }
      cpu::AddTurned(line, across.data(), down[row], &sum_[row * pitch_]);
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Plane> Take() override {
    Plane plane(width_, height_);
    PlaneFft(width_, height_).Inverse(sum_, plane);
    return plane;
  }

 private:
  Plane Warped(const Spectrum& spectrum, const AffineMap& map) const {
    Plane fine(FinerSize(width_), FinerSize(height_));
    const size_t fine_pitch = fine.width / 2 + 1;
    Spectrum padded(fine_pitch * fine.height);
    const std::vector<float> across = SplineFactors(width_), down = SplineFactors(height_);
    for (int row = 0; row < height_; ++row) {
      const size_t fine_row = (SignedCycles(row, height_) + fine.height) % fine.height;
      for (size_t x = 0; x < pitch_; ++x) {
        padded[fine_row * fine_pitch + x] = spectrum[row * pitch_ + x] * (across[x] * down[row]);
      }
    }
    PlaneFft(fine.width, fine.height).Inverse(padded, fine);
    Plane warped(width_, height_);
    cpu::Warp(fine, OntoFinerGrid(map), warped);
    return warped;
  }

  int width_, height_;
  size_t pitch_;
  Spectrum sum_;
};

class CpuSums : public ExposureSums {
 public:
  absl::StatusOr<std::unique_ptr<ExposureSum>> Start(int width, int height) const override {
    return std::unique_ptr<ExposureSum>(std::make_unique<CpuSum>(width, height));
  }
};

}  // namespace

const ExposureSums& ExposureSums::OnCpu() {
  static const CpuSums sums;
  return sums;
}

}  // namespace thaw
