#include "worker/compute/manifolds.h"

#include <utility>

#include "worker/compute/cuda/kernel.h"
#include "worker/physics/flow_formulas.h"

namespace thaw::cuda::manifolds {
namespace {

constexpr int kThreads = 128;

__global__ void Exponentiate(float* distances2, int64_t count, float bandwidth2) {
  const int64_t i = ThreadIndex();
  if (i < count) distances2[i] = expf(fmaxf(-distances2[i] / bandwidth2, -30.0F));
}

// result = diag(scales) · kernel · diag(scales) · vector, with a warp for each row. A factor that
// is absent counts as ones.
__global__ void Apply(const float* kernel, const float* scales, const float* vector, int count,
                      float* result) {
  const int64_t row = blockIdx.x;
  float sum = 0;
  for (int i = threadIdx.x; i < count; i += kWarp) {
    sum += kernel[row * count + i] * (scales ? scales[i] : 1) * (vector ? vector[i] : 1);
  }
  sum = WarpSum(sum);
  if (threadIdx.x == 0) result[row] = sum * (scales ? scales[row] : 1);
}

__global__ void Invert(float* values, int count) {
  const int64_t i = ThreadIndex();
  if (i < count) values[i] = 1 / values[i];
}

// The basis's first row holds W · scales.
__global__ void Begin(float* scales, int count, float* basis) {
  const int64_t i = ThreadIndex();
  if (i >= count) return;
  basis[i] = sqrtf(basis[i] * scales[i]);
  scales[i] /= basis[i];
  basis[count + i] = Krylov::Start(i);
}

// These run as one block, in which each thread keeps to its own entries.
__device__ float DotOf(const float* a, const float* b, int count) {
  float sum = 0;
  for (int i = threadIdx.x; i < count; i += blockDim.x) sum += a[i] * b[i];
  return BlockSum(sum);
}

// Makes row `last` orthonormal to those before. Notes its part along the row just before, and the
// length that it had left.
__global__ void Orthonormalise(float* basis, int64_t last, int count, float* along_previous,
                               float* lengths) {
  float* own = basis + last * count;
  const float previous = last > 0 ? DotOf(own, own - count, count) : 0;
  for (int64_t j = 0; j < 2 * last; ++j) {
    const float* other = basis + j % last * count;
    const float along = DotOf(own, other, count);
    for (int i = threadIdx.x; i < count; i += blockDim.x) own[i] -= along * other[i];
  }
  const float length = sqrtf(DotOf(own, own, count));
  const float factor = length > Krylov::kLeastLength ? 1 / length : 0;
  for (int i = threadIdx.x; i < count; i += blockDim.x) own[i] *= factor;
  if (threadIdx.x > 0) return;
  along_previous[last] = previous;
  lengths[last] = length;
}

// Every pair of frames at once. Each image has its rows of zeros, and they lie `length` apart.
struct FlowLayout {
  int size, pixels, length, pairs;
};

__global__ void StepFlows(FlowLayout layout, const float* frames, float smoothness, int step,
                          const float* from, float* to) {
  const int64_t index = ThreadIndex();
  if (index >= int64_t{layout.pairs} * layout.pixels) return;
  const int64_t start = index / layout.pixels * layout.length + layout.size;
  const int64_t second = start + int64_t{layout.pairs} * layout.length;
  const int i = index % layout.pixels;
  const FlowConstraint c(frames + start, frames + start + layout.length, i, layout.size,
                         smoothness);
  StepFlow(from + start, from + second, c.x, c.y, c.t, FlowStepShare(step), i, layout.size,
           to + start, to + second);
}

__global__ void AddFlows(FlowLayout layout, const float* flows, float* total) {
  const int64_t index = ThreadIndex();
  if (index >= 2 * layout.pixels) return;
  const float* own = flows + index / layout.pixels * layout.pairs * layout.length + layout.size +
                     index % layout.pixels;
  float sum = 0;
  for (int64_t pair = 0; pair < layout.pairs; ++pair) sum += own[pair * layout.length];
  total[index] = sum;
}

class GpuManifolds : public Manifolds {
 public:
  explicit GpuManifolds(const Gpu& gpu) : gpu_(gpu) {}

  absl::StatusOr<AlignedVector<float>> InnerProducts(int count, std::span<const float> left,
                                                     std::span<const float> right) const override {
    Stream stream(gpu_);
    const Buffer<float> a = stream.Upload(left), b = stream.Upload(right);
    AlignedVector<float> products(int64_t{count} * count);
    const Buffer<float> result = stream.Allocate<float>(products.size());
    // Distances are small differences of these.
    stream.Multiply({.rows = count,
                     .columns = count,
                     .depth = static_cast<int>(left.size() / count),
                     .right_transposed = true,
                     .exact = true},
                    a.data(), b.data(), result.data());
    stream.Download(result.data(), products);
    THAW_RETURN_IF_ERROR(stream.Finish());
    return products;
  }

  absl::StatusOr<Krylov> Diffuse(int count, std::span<const float> distances2, float bandwidth2,
                                 int steps) const override {
    Stream stream(gpu_);
    const int rows = steps + 2;
    const Buffer<float> kernel = stream.Upload(distances2);
    const Buffer<float> room = stream.Allocate<float>(int64_t{rows + 1} * count + 2 * rows);
    THAW_RETURN_IF_ERROR(stream.status());
    float *basis = room.data(), *scales = basis + int64_t{rows} * count;
    float *along = scales + count, *lengths = along + rows;
    const Grid by_row{dim3(count), dim3(kWarp)}, one_block{dim3(1), dim3(kThreads)};
    stream.Launch(Exponentiate, Cover(kernel.size()), kernel.data(), kernel.size(), bandwidth2);
    stream.Launch(Apply, by_row, kernel.data(), nullptr, nullptr, count, scales);
    stream.Launch(Invert, Cover(count), scales, count);
    stream.Launch(Apply, by_row, kernel.data(), nullptr, scales, count, basis);
    stream.Launch(Begin, Cover(count), scales, count, basis);
    for (int64_t row = 0; row < rows; ++row) {
      if (row >= 2) {
        stream.Launch(Apply, by_row, kernel.data(), scales, basis + (row - 1) * count, count,
                      basis + row * count);
      }
      stream.Launch(Orthonormalise, one_block, basis, row, count, along, lengths);
    }
    Krylov krylov{std::vector<float>((steps + 1) * count), std::vector<float>(steps),
                  std::vector<float>(steps)};
    stream.Download(basis, krylov.vectors);
    stream.Download(along + 2, krylov.diagonal);
    stream.Download(lengths + 1, krylov.beside);
    THAW_RETURN_IF_ERROR(stream.Finish());
    return krylov;
  }

  absl::StatusOr<std::vector<float>> Flow(int size, std::span<const float> frames, float smoothness,
                                          int steps) const override {
    const int pixels = size * size;
    const FlowLayout layout{size, pixels, pixels + 2 * size,
                            static_cast<int>(frames.size() / pixels) - 1};
    const int64_t field = int64_t{2} * layout.pairs * layout.length;
    std::vector<float> total(2 * pixels);
    Stream stream(gpu_);
    const Buffer<float> room =
        stream.Zeros<float>(2 * field + (layout.pairs + int64_t{1}) * layout.length + total.size());
    THAW_RETURN_IF_ERROR(stream.status());
    float *from = room.data(), *to = from + field, *sum = to + field, *images = sum + total.size();
    for (int64_t frame = 0; frame <= layout.pairs; ++frame) {
      stream.Upload(frames.subspan(frame * pixels, pixels), images + frame * layout.length + size);
    }
    for (int step = 0; step < steps; ++step) {
      stream.Launch(StepFlows, Cover(int64_t{layout.pairs} * pixels), layout, images, smoothness,
                    step, from, to);
      std::swap(from, to);
    }
    stream.Launch(AddFlows, Cover(total.size()), layout, from, sum);
    stream.Download(sum, total);
    THAW_RETURN_IF_ERROR(stream.Finish());
    return total;
  }

 private:
  const Gpu& gpu_;
};

const Registration<GpuManifolds> registration;

}  // namespace
}  // namespace thaw::cuda::manifolds
