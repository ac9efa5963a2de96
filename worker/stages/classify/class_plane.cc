#include "worker/stages/classify/class_plane.h"

#include <algorithm>

#include "worker/compute/spectrum.h"
#include "worker/imaging/reconstruction.h"

namespace thaw::classify {

ClassPlane::ClassPlane(int box_pixels, int size, double band)
    : box_pixels_(box_pixels),
      size_(size),
      grid_(SliceGrid::Covering(band, 2)),
      fft_(2 * size),
      gains_(size) {
  for (int i = 0; i < size; ++i) {
    const int offset = i - size / 2;
    const double phase = kPi * offset / (2 * size);
    gains_[i] = offset == 0 ? 1 : std::pow(phase / std::sin(phase), 2);
  }
}

void ClassPlane::ForEachPixel(const auto& visit) const {
  const int margin = size_ - size_ / 2;
  for (int y = 0; y < size_; ++y) {
    for (int x = 0; x < size_; ++x) {
      visit(y * size_ + x, (y + margin) * 2 * size_ + x + margin, gains_[x] * gains_[y]);
    }
  }
}

std::vector<std::complex<float>> ClassPlane::Transform(std::span<const float> image) const {
  const float scale = std::pow(1.0 * box_pixels_ / size_, 2);
  std::vector<float> padded(4 * size_ * size_);
  ForEachPixel([&](int from, int to, float gain) { padded[to] = image[from] * gain * scale; });
  const HalfSpectrum spectrum = fft_.Forward(padded);
  std::vector<std::complex<float>> plane(grid_.plane());
  const int last = std::min(grid_.radius, size_ - 1);
  for (int y = -last; y <= last; ++y) {
    for (int x = -last; x <= last; ++x) plane[grid_.Index(x, y, 0)] = thaw::ValueAt(spectrum, x, y);
  }
  return plane;
}

std::complex<float> ClassPlane::ValueAt(std::span<const std::complex<float>> plane,
                                        const Rotation& turn, float x, float y) const {
  const Stencil stencil(grid_, turn, x, y);
  std::complex<float> value;
  for (int corner = 0; corner < 4; ++corner) {
    value += plane[stencil.Voxel(grid_, corner)] * stencil.Weight(corner);
  }
  return value;
}

void ClassPlane::Insert(const SliceFrequencies& frequencies, std::span<const VoxelSum> terms,
                        const Rotation& turn, GridSums& sums) const {
  for (int i = 0; i < frequencies.count; ++i) {
    const Stencil stencil(grid_, turn, frequencies.x[i], frequencies.y[i]);
    const VoxelSum term = terms[i];
#pragma GCC unroll 4
    for (int corner = 0; corner < 4; ++corner) {
      const float share = stencil.Weight(corner);
      VoxelSum& sum = sums[stencil.Voxel(grid_, corner)];
      sum = {sum.real + share * term.real, sum.imaginary + share * term.imaginary,
             sum.weight + share * term.weight, sum.unused + share * term.unused};
    }
  }
}

std::vector<float> ClassPlane::Quotient(GridSums sums, double damping) const {
  CompleteCentralPlane(grid_, sums);
  const int reach = std::min(grid_.radius, size_) - 1;
  std::vector<double> weights(reach + 1), counts(reach + 1);
  ForEachVoxelInPlane(grid_, 0, reach, [&](int index, int x, int y, int) {
    weights[ShellOf(x, y) / 2] += sums[index].weight;
    counts[ShellOf(x, y) / 2] += 1;
  });
  HalfSpectrum spectrum(2 * size_);
  ForEachVoxelInPlane(grid_, 0, reach, [&](int index, int x, int y, int) {
    const int shell = ShellOf(x, y) / 2;
    const float weight = sums[index].weight + damping * weights[shell] / counts[shell];
    if (x < 0 || weight <= 0) return;
    spectrum(x, y) = std::complex(sums[index].real, sums[index].imaginary) / weight;
  });
  const std::vector<float> padded = fft_.Inverse(std::move(spectrum));
  const float scale = 0.25F / (box_pixels_ * box_pixels_);
  std::vector<float> image(size_ * size_);
  ForEachPixel([&](int to, int from, float gain) { image[to] = padded[from] * gain * scale; });
  return image;
}

}  // namespace thaw::classify
