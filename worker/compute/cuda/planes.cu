// Planes and ExposureSums. A thread serves one pixel, or one frequency.

#include "worker/compute/planes.h"

#include <algorithm>

#include "worker/compute/cuda/kernel.h"
#include "worker/compute/exposure_sum.h"

namespace thaw::cuda::planes {
namespace {

struct Size {
  __host__ __device__ int pitch() const { return width / 2 + 1; }
  __host__ __device__ int64_t pixels() const { return int64_t{width} * height; }
  __host__ __device__ int64_t frequencies() const { return int64_t{pitch()} * height; }
  FftShape fft() const { return {.width = width, .height = height}; }

  int width, height;
};

struct Gain {
  __device__ float At(int x, int y, Size size) const {
    const float kx = static_cast<float>(x) / size.width, ky = static_cast<float>(y) / size.height;
    return LookUp(values, count, sqrtf(kx * kx + ky * ky) / step) / size.width / size.height;
  }

  const float* values;
  int count;
  float step;
};

Gain GainOf(const RadialGain& gain, const float* values) {
  return {values, static_cast<int>(gain.values.size()), gain.step_cycles_per_pixel};
}

__device__ float2 Scaled(float2 value, float factor) {
  return make_float2(value.x * factor, value.y * factor);
}

__global__ void FilterAndCrop(const float2* from, Size whole, Gain gain, Size part, float2* to) {
  const int64_t index = ThreadIndex();
  if (index >= part.frequencies()) return;
  const int x = index % part.pitch(), y = SignedCycles(index / part.pitch(), part.height);
  const bool cut =
      IsCutNyquist(x, part.width, whole.width) || IsCutNyquist(-y, part.height, whole.height);
  const float2 value = from[int64_t{(y + whole.height) % whole.height} * whole.pitch() + x];
  to[index] = Scaled(value, cut ? 0 : gain.At(x, y, whole));
}

__global__ void KeepLargest(const float* candidate, int64_t count, int filter, float* value,
                            float* which) {
  const int64_t index = ThreadIndex();
  if (index >= count || (filter > 0 && candidate[index] <= value[index])) return;
  value[index] = candidate[index];
  which[index] = filter;
}

struct PlacedStamp {
  PolarStamp place;
  int64_t outline, table;  // Offsets into one array.
};

// Each pixel gathers its stamps in order, so that overlapping ones need no atomic additions.
__global__ void PaintStamps(const PlacedStamp* stamps, int count, const float* data, Size size,
                            float* plane) {
  const int64_t index = ThreadIndex();
  if (index >= size.pixels()) return;
  const int x = index % size.width, y = index / size.width;
  float value = plane[index];
  for (int i = 0; i < count; ++i) {
    const PolarStamp& place = stamps[i].place;
    if (fabsf(x - place.x) > place.extent || fabsf(y - place.y) > place.extent) continue;
    value += place.At(data + stamps[i].outline, data + stamps[i].table, x, y);
  }
  plane[index] = value;
}

__global__ void WarpPlane(const float* from, Size source, AffineMap map, Size size, float* to) {
  const int64_t index = ThreadIndex();
  if (index >= size.pixels()) return;
  const int x = index % size.width, y = index / size.width;
  to[index] = SplineAt(from, source.width, source.height, map.MapX(x, y), map.MapY(x, y));
}

// `to` starts as zeros.
__global__ void PadForSpline(const float2* from, Size size, const float* across, const float* down,
                             Size fine, float2* to) {
  const int64_t index = ThreadIndex();
  if (index >= size.frequencies()) return;
  const int x = index % size.pitch(), row = index / size.pitch();
  const int64_t fine_row = (SignedCycles(row, size.height) + fine.height) % fine.height;
  to[fine_row * fine.pitch() + x] = Scaled(from[index], across[x] * down[row]);
}

__global__ void AddWeighted(const float2* from, Size size, Gain radial, const float* block,
                            Size block_size, const float2* across, const float2* down,
                            float2* sum) {
  const int64_t index = ThreadIndex();
  if (index >= size.frequencies()) return;
  const int x = index % size.pitch(), row = index / size.pitch();
  const int y = SignedCycles(row, size.height);
  const bool inside = x < block_size.width && y < block_size.height && -y < block_size.height;
  const float weight =
      inside ? block[(y + block_size.height - 1) * block_size.width + x] / size.width / size.height
             : radial.At(x, y, size);
  const float2 term = Times(Scaled(from[index], weight), Times(across[x], down[row]));
  sum[index] = make_float2(sum[index].x + term.x, sum[index].y + term.y);
}

absl::StatusOr<Plane> Fetch(Stream& stream, const Buffer<float>& pixels, Size size) {
  Plane plane(size.width, size.height);
  stream.Download(pixels.data(), plane.values);
  THAW_RETURN_IF_ERROR(stream.Finish());
  return plane;
}

class GpuSpectrum : public PlaneSpectrum {
 public:
  GpuSpectrum(const Gpu& gpu, Size size, Buffer<float2> values)
      : gpu_(gpu), size_(size), values_(std::move(values)) {}

  absl::StatusOr<AlignedVector<std::complex<float>>> Values() const override {
    AlignedVector<std::complex<float>> values(size_.frequencies());
    Stream stream(gpu_);
    stream.Download(values_.data(), values);
    THAW_RETURN_IF_ERROR(stream.Finish());
    return values;
  }

  absl::StatusOr<Plane> Filter(const RadialGain& gain, int width, int height) const override {
    const Size part{width, height};
    Stream stream(gpu_);
    const Buffer<float> table = stream.Upload(gain.values);
    const Buffer<float2> filtered = stream.Allocate<float2>(part.frequencies());
    const Buffer<float> pixels = stream.Allocate<float>(part.pixels());
    stream.Launch(FilterAndCrop, Cover(filtered.size()), values_.data(), size_,
                  GainOf(gain, table.data()), part, filtered.data());
    stream.InverseFft(part.fft(), filtered.data(), pixels.data());
    return Fetch(stream, pixels, part);
  }

  absl::StatusOr<Best> BestOf(std::span<const RadialGain> filters) const override {
    std::vector<float> all;
    for (const RadialGain& gain : filters)
      all.insert(all.end(), gain.values.begin(), gain.values.end());
    Stream stream(gpu_);
    const Buffer<float> tables = stream.Upload(all);
    const Buffer<float2> filtered = stream.Allocate<float2>(size_.frequencies());
    const Buffer<float> pixels = stream.Allocate<float>(size_.pixels());
    const Buffer<float> value = stream.Allocate<float>(size_.pixels());
    const Buffer<float> which = stream.Allocate<float>(size_.pixels());
    size_t offset = 0;
    for (size_t i = 0; i < filters.size() && stream.status().ok(); ++i) {
      stream.Launch(FilterAndCrop, Cover(filtered.size()), values_.data(), size_,
                    GainOf(filters[i], tables.data() + offset), size_, filtered.data());
      stream.InverseFft(size_.fft(), filtered.data(), pixels.data());
      stream.Launch(KeepLargest, Cover(pixels.size()), pixels.data(), pixels.size(), i,
                    value.data(), which.data());
      offset += filters[i].values.size();
    }
    Best best;
    THAW_ASSIGN_OR_RETURN(best.value, Fetch(stream, value, size_));
    THAW_ASSIGN_OR_RETURN(best.filter, Fetch(stream, which, size_));
    return best;
  }

 private:
  const Gpu& gpu_;
  Size size_;
  Buffer<float2> values_;
};

class GpuPlanes : public Planes {
 public:
  explicit GpuPlanes(const Gpu& gpu) : gpu_(gpu) {}

  absl::StatusOr<std::unique_ptr<PlaneSpectrum>> Transform(const Plane& plane) const override {
    const Size size{plane.width, plane.height};
    Stream stream(gpu_);
    const Buffer<float> pixels = stream.Upload(plane.values);
    Buffer<float2> values = stream.Allocate<float2>(size.frequencies());
    stream.Fft(size.fft(), pixels.data(), values.data());
    THAW_RETURN_IF_ERROR(stream.Finish());
    return std::unique_ptr<PlaneSpectrum>(
        std::make_unique<GpuSpectrum>(gpu_, size, std::move(values)));
  }

  absl::Status Paint(std::span<const Stamp> stamps, Plane& plane) const override {
    if (stamps.empty()) return absl::OkStatus();
    std::vector<PlacedStamp> placed;
    placed.reserve(stamps.size());
    std::vector<float> all;
    for (const Stamp& stamp : stamps) {
      placed.push_back({stamp.place, std::ssize(all), std::ssize(all) + std::ssize(stamp.outline)});
      all.insert(all.end(), stamp.outline.begin(), stamp.outline.end());
      all.insert(all.end(), stamp.table.begin(), stamp.table.end());
    }
    Stream stream(gpu_);
    const Buffer<PlacedStamp> list = stream.Upload(placed);
    const Buffer<float> data = stream.Upload(all), pixels = stream.Upload(plane.values);
    stream.Launch(PaintStamps, Cover(pixels.size()), list.data(), list.size(), data.data(),
                  {plane.width, plane.height}, pixels.data());
    stream.Download(pixels.data(), plane.values);
    return stream.Finish();
  }

  absl::StatusOr<Plane> Warp(const Plane& plane, const AffineMap& map) const override {
    const Size size{plane.width, plane.height};
    Stream stream(gpu_);
    const Buffer<float> from = stream.Upload(plane.values);
    const Buffer<float> to = stream.Allocate<float>(size.pixels());
    stream.Launch(WarpPlane, Cover(to.size()), from.data(), size, map, size, to.data());
    return Fetch(stream, to, size);
  }

 private:
  const Gpu& gpu_;
};

class GpuSum : public ExposureSum {
 public:
  GpuSum(const Gpu& gpu, Size size)
      : stream_(gpu),
        size_(size),
        pixels_(stream_.Allocate<float>(size.pixels())),
        spectrum_(stream_.Allocate<float2>(size.frequencies())),
        sum_(stream_.Zeros<float2>(size.frequencies())),
        across_(stream_.Allocate<float2>(size.width)),
        down_(stream_.Allocate<float2>(size.height)) {}

  absl::Status Add(const Plane& image, const AffineMap& map,
                   const ExposureWeight& weight) override {
    stream_.Upload(image.values, pixels_.data());
    stream_.Fft(size_.fft(), pixels_.data(), spectrum_.data());
    if (!map.IsShift()) WarpSpectrum(map);
    stream_.Upload(ShiftPhases(size_.width, map.IsShift() ? map.x : 0), across_.data());
    stream_.Upload(ShiftPhases(size_.height, map.IsShift() ? map.y : 0), down_.data());
    std::vector<float> all = weight.radial.values;
    all.insert(all.end(), weight.block.begin(), weight.block.end());
    if (tables_.size() < std::ssize(all)) tables_ = stream_.Allocate<float>(all.size());
    THAW_RETURN_IF_ERROR(stream_.status());
    stream_.Upload(all, tables_.data());
    stream_.Launch(AddWeighted, Cover(sum_.size()), spectrum_.data(), size_,
                   GainOf(weight.radial, tables_.data()),
                   tables_.data() + weight.radial.values.size(), {weight.columns, weight.rows},
                   across_.data(), down_.data(), sum_.data());
    return stream_.status();  // The GPU works on while the host reads the next frame.
  }

  absl::StatusOr<Plane> Take() override {
    stream_.InverseFft(size_.fft(), sum_.data(), pixels_.data());
    return Fetch(stream_, pixels_, size_);
  }

 private:
  void WarpSpectrum(const AffineMap& map) {
    const Size fine{FinerSize(size_.width), FinerSize(size_.height)};
    if (fine_pixels_.size() == 0) {
      fine_pixels_ = stream_.Allocate<float>(fine.pixels());
      fine_spectrum_ = stream_.Allocate<float2>(fine.frequencies());
      spline_across_ = stream_.Upload(SplineFactors(size_.width));
      spline_down_ = stream_.Upload(SplineFactors(size_.height));
    }
    stream_.Zero(fine_spectrum_.data(), fine_spectrum_.size());
    stream_.Launch(PadForSpline, Cover(spectrum_.size()), spectrum_.data(), size_,
                   spline_across_.data(), spline_down_.data(), fine, fine_spectrum_.data());
    stream_.InverseFft(fine.fft(), fine_spectrum_.data(), fine_pixels_.data());
    stream_.Launch(WarpPlane, Cover(pixels_.size()), fine_pixels_.data(), fine, OntoFinerGrid(map),
                   size_, pixels_.data());
    stream_.Fft(size_.fft(), pixels_.data(), spectrum_.data());
  }

  Stream stream_;
  Size size_;
  Buffer<float> pixels_;
  Buffer<float2> spectrum_, sum_, across_, down_, fine_spectrum_;
  Buffer<float> tables_, fine_pixels_, spline_across_, spline_down_;
};

class GpuSums : public ExposureSums {
 public:
  explicit GpuSums(const Gpu& gpu) : gpu_(gpu) {}

  absl::StatusOr<std::unique_ptr<ExposureSum>> Start(int width, int height) const override {
    return std::unique_ptr<ExposureSum>(std::make_unique<GpuSum>(gpu_, Size{width, height}));
  }

 private:
  const Gpu& gpu_;
};

const Registration<GpuPlanes> planes_registration;
const Registration<GpuSums> sums_registration;

}  // namespace
}  // namespace thaw::cuda::planes
