#pragma once

// A batch of images to the knots of their FilteredImages: what cpu/image_filter.cc does to one.

#include "worker/compute/cuda/kernel.h"
#include "worker/compute/search/plan.h"
#include "worker/compute/search/team.h"
#include "worker/compute/spectrum.h"
#include "worker/physics/ctf.h"

namespace thaw::cuda::pose_search {

struct Request {
  CtfFunction ctf;
  float2 move_pixels;  // Brings the centre of the shift prior to pixel 0.
  search::Brief brief;
};

struct ImageFacts {
  float mean_weight;
  bool blank;
};

__host__ __device__ inline int64_t HalfSize(int size) { return int64_t{size} * (size / 2 + 1); }

__device__ inline int HalfIndex(int size, int x, int y) {
  return (y < 0 ? y + size : y) * (size / 2 + 1) + x;
}

__device__ inline float2 ValueAt(const float2* spectrum, int size, int x, int y) {
  if (x >= 0) return spectrum[HalfIndex(size, x, y)];
  const float2 mirror = spectrum[HalfIndex(size, -x, -y)];
  return make_float2(mirror.x, -mirror.y);
}

__device__ inline void SetValue(float2* spectrum, int size, int x, int y, float2 value) {
  if (x >= 0) spectrum[HalfIndex(size, x, y)] = value;
  if (x <= 0) spectrum[HalfIndex(size, -x, -y)] = make_float2(value.x, -value.y);
}

// A block to an image.
static __global__ void SubtractMean(const float* images, int pixels, float* centred) {
  const int64_t start = int64_t{blockIdx.x} * pixels;
  double sum = 0;
  for (int i = threadIdx.x; i < pixels; i += blockDim.x) sum += images[start + i];
  const float mean = BlockSum(sum) / pixels;
  for (int i = threadIdx.x; i < pixels; i += blockDim.x)
    centred[start + i] = images[start + i] - mean;
}

// A block to an image. Writes its filtered spectrum and then its weights, over zeros.
static __global__ void FilterSpectra(const float2* spectra, int image_size, const Request* requests,
                                     int contrast_sign, bool by_variance,
                                     std::span<const search::FilterTables::Point> points,
                                     int box_size, float2* pairs, ImageFacts* facts) {
  const float2* spectrum = spectra + blockIdx.x * HalfSize(image_size);
  const int width = image_size / 2 + 1;
  double power = 0;
  int count = 0;
  for (int i = threadIdx.x; i < HalfSize(image_size); i += blockDim.x) {
    const int y = min(i / width, image_size - i / width);
    const int times = by_variance ? search::TimesInPlane(i % width, image_size)
                                  : MeasuresNoise(i % width, y, image_size);
    power +=
        times * (double{spectrum[i].x} * spectrum[i].x + double{spectrum[i].y} * spectrum[i].y);
    count += times;
  }
  power = BlockSum(power);
  count = BlockSum(count);
  const float scale = power > 0 ? contrast_sign * sqrt(count / power) : 0;

  const Request& request = requests[blockIdx.x];
  float2* filtered = pairs + 2 * blockIdx.x * HalfSize(box_size);
  for (size_t i = threadIdx.x; i < points.size(); i += blockDim.x) {
    const auto [x, y, kx, ky, inverse_noise] = points[i];
    const float gain = request.ctf(kx, ky);
    float2 ramp;
    sincospif(-2 * (x * request.move_pixels.x + y * request.move_pixels.y) / image_size, &ramp.y,
              &ramp.x);
    const float2 value = Times(ValueAt(spectrum, image_size, x, y), ramp);
    const float factor = i == 0 ? 0 : scale * gain * inverse_noise;
    const float weight = gain * gain * inverse_noise;
    SetValue(filtered, box_size, x, y, make_float2(value.x * factor, value.y * factor));
    SetValue(filtered + HalfSize(box_size), box_size, x, y, make_float2(weight, 0));
    if (i == 0) facts[blockIdx.x] = {weight, power == 0};
  }
}

// A block to each image and to each image's weights. Writes over zeros.
static __global__ void Crop(const float* boxes, int box_pixels,
                            std::span<const search::FilterTables::Tap> image_window,
                            std::span<const search::FilterTables::Tap> lag_window,
                            int padded_pixels, float* padded) {
  const auto window = blockIdx.x % 2 == 0 ? image_window : lag_window;
  for (size_t i = threadIdx.x; i < window.size(); i += blockDim.x) {
    padded[int64_t{blockIdx.x} * padded_pixels + window[i].to] =
        boxes[int64_t{blockIdx.x} * box_pixels + window[i].from] * window[i].weight;
  }
}

// A block to an image.
static __global__ void LayKnots(const float2* pairs, int size, KnotLayout layout, float4* knots) {
  const float2* filtered = pairs + 2 * blockIdx.x * HalfSize(size);
  for (int i = threadIdx.x; i < layout.count(); i += blockDim.x) {
    const int x = i % (layout.radius + 2) - 1;
    const int y = i / (layout.radius + 2) - layout.radius;
    const float2 value = ValueAt(filtered, size, x, y);
    knots[int64_t{blockIdx.x} * layout.count() + i] =
        make_float4(value.x, value.y, ValueAt(filtered + HalfSize(size), size, x, y).x, 0);
  }
}

class ImageFilter {
 public:
  // What a batch needs.
  struct Buffers {
    Buffer<float> real;
    Buffer<float2> spectra, pairs;
    Buffer<float> padded;
    Buffer<float4> knots;
    Buffer<ImageFacts> facts;
  };

  ImageFilter(Stream& stream, const search::Plan& plan)
      : tables_(plan.filter),
        contrast_sign_(plan.contrast_sign),
        points_(stream.Upload(tables_.points)),
        image_window_(stream.Upload(tables_.image_window)),
        lag_window_(stream.Upload(tables_.lag_window)) {}

  // allocate(buffer, count) is told how much of each buffer an image needs.
  void Size(Buffers& buffers, const auto& allocate) const {
    const int64_t image = tables_.image_size, box = tables_.box_size, padded = tables_.padded_size;
    allocate(buffers.real, std::max(image * image, 2 * box * box));
    allocate(buffers.spectra, HalfSize(image));
    allocate(buffers.pairs, 2 * HalfSize(std::max(box, padded)));
    allocate(buffers.padded, 2 * padded * padded);
    allocate(buffers.knots, tables_.knots.count());
    allocate(buffers.facts, 1);
  }

  void Apply(Stream& stream, const float* images, const Request* requests, int count,
             const Buffers& buffers) const {
    const int image = tables_.image_size, box = tables_.box_size, padded = tables_.padded_size;
    const Grid each{dim3(count), dim3(kThreads)};
    stream.Launch(SubtractMean, each, images, image * image, buffers.real.data());
    stream.Fft({image, image, 1, count}, buffers.real.data(), buffers.spectra.data());
    stream.Zero(buffers.pairs.data(), 2 * count * HalfSize(box));
    stream.Launch(FilterSpectra, each, buffers.spectra.data(), image, requests, contrast_sign_,
                  tables_.by_variance, SpanOf(points_), box, buffers.pairs.data(),
                  buffers.facts.data());
    stream.InverseFft({box, box, 1, 2 * count}, buffers.pairs.data(), buffers.real.data());
    stream.Zero(buffers.padded.data(), int64_t{2} * count * padded * padded);
    stream.Launch(Crop, {dim3(2 * count), dim3(kThreads)}, buffers.real.data(), box * box,
                  SpanOf(image_window_), SpanOf(lag_window_), padded * padded,
                  buffers.padded.data());
    stream.Fft({padded, padded, 1, 2 * count}, buffers.padded.data(), buffers.pairs.data());
    stream.Launch(LayKnots, each, buffers.pairs.data(), padded, tables_.knots,
                  buffers.knots.data());
  }

 private:
  static constexpr int kThreads = 256;

  template <class T>
  static std::span<const T> SpanOf(const Buffer<T>& buffer) {
    return {buffer.data(), static_cast<size_t>(buffer.size())};
  }

  const search::FilterTables& tables_;
  int contrast_sign_;
  Buffer<search::FilterTables::Point> points_;
  Buffer<search::FilterTables::Tap> image_window_, lag_window_;
};

}  // namespace thaw::cuda::pose_search
