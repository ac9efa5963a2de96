#include "worker/compute/primitives.h"

#include <cuda_fp16.h>

#include <algorithm>

#include "worker/compute/cuda/kernel.h"
#include "worker/compute/stopwatch.h"

namespace thaw::cuda::primitives {
namespace {

__global__ void RoundToHalf(const float* from, int64_t count, __half* to) {
  const int64_t index = ThreadIndex();
  if (index < count) to[index] = __float2half(from[index]);
}

// A block for each row.
__global__ void SumRow(const float* matrix, int64_t columns, float* sums) {
  const float* row = matrix + blockIdx.x * columns;
  float sum = 0;
  for (int64_t column = threadIdx.x; column < columns; column += blockDim.x) sum += row[column];
  sum = BlockSum(sum);
  if (threadIdx.x == 0) sums[blockIdx.x] = sum;
}

Buffer<__half> Halves(Stream& stream, const Buffer<float>& values) {
  Buffer<__half> halves = stream.Allocate<__half>(values.size());
  stream.Launch(RoundToHalf, Cover(values.size()), values.data(), values.size(), halves.data());
  return halves;
}

// The mean seconds of the work, after a first run that loads its code.
absl::StatusOr<double> Time(Stream& stream, absl::FunctionRef<void()> work) {
  constexpr int kRuns = 5;
  work();
  THAW_RETURN_IF_ERROR(stream.Finish());
  const Stopwatch stopwatch;
  for (int run = 0; run < kRuns; ++run) work();
  THAW_RETURN_IF_ERROR(stream.Finish());
  return stopwatch.Seconds() / kRuns;
}

class GpuPrimitives : public Primitives {
 public:
  explicit GpuPrimitives(const Gpu& gpu) : gpu_(gpu) {}

  absl::StatusOr<double> Multiply(int rows, int columns, int depth, Factors factors,
                                  const float* left, const float* right,
                                  float* product) const override {
    Stream stream(gpu_);
    const Buffer<float> a = stream.Upload(std::span(left, int64_t{rows} * depth));
    const Buffer<float> b = stream.Upload(std::span(right, int64_t{depth} * columns));
    const Buffer<__half> half_a = Halves(stream, a);
    const Buffer<__half> half_b = Halves(stream, b);
    const Buffer<float> result = stream.Allocate<float>(int64_t{rows} * columns);
    const Product shape{
        .rows = rows, .columns = columns, .depth = depth, .exact = factors == Factors::kFloat32};
    absl::StatusOr<double> seconds = Time(stream, [&] {
      if (factors == Factors::kFloat16) {
        stream.Multiply(shape, half_a.data(), half_b.data(), result.data());
      } else {
        stream.Multiply(shape, a.data(), b.data(), result.data());
      }
    });
    stream.Download(result.data(), std::span(product, result.size()));
    THAW_RETURN_IF_ERROR(stream.Finish());
    return seconds;
  }

  absl::StatusOr<double> Transform(int box, std::span<const float> images,
                                   std::span<std::complex<float>> spectra) const override {
    Stream stream(gpu_);
    const Buffer<float> from = stream.Upload(images);
    const Buffer<float2> to = stream.Allocate<float2>(spectra.size());
    const FftShape shape{.width = box, .height = box, .batch = from.size() / (box * box)};
    absl::StatusOr<double> seconds =
        Time(stream, [&] { stream.Fft(shape, from.data(), to.data()); });
    stream.Download(to.data(), spectra);
    THAW_RETURN_IF_ERROR(stream.Finish());
    return seconds;
  }

  absl::StatusOr<double> Copy(std::span<const float> from, std::span<float> to) const override {
    Stream stream(gpu_);
    const Buffer<float> source = stream.Upload(from);
    const Buffer<float> copy = stream.Allocate<float>(source.size());
    absl::StatusOr<double> seconds =
        Time(stream, [&] { stream.Copy(source.data(), source.size(), copy.data()); });
    stream.Download(copy.data(), to);
    THAW_RETURN_IF_ERROR(stream.Finish());
    return seconds;
  }

  absl::Status SumRows(std::span<const float> matrix, std::span<float> sums) const override {
    const int64_t rows = sums.size();
    const int64_t columns = matrix.size() / rows;
    // Several batches, so that uploads overlap the sums.
    return gpu_.WithLargestBatch(
        BlocksFor(rows, 4), 2 * columns * sizeof(float), [&](int64_t batch) {
          Stream stream(gpu_);
          Feed<float> feed(stream, batch * columns);
          const Buffer<float> results = stream.Allocate<float>(rows);
          for (int64_t first = 0; first < rows; first += batch) {
            const int64_t count = std::min(batch, rows - first);
            const float* part = feed.Next(matrix.subspan(first * columns, count * columns));
            stream.Launch(SumRow, {dim3(count), dim3(128)}, part, columns, results.data() + first);
          }
          stream.Download(results.data(), sums);
          return stream.Finish();
        });
  }

 private:
  const Gpu& gpu_;
};

const Registration<GpuPrimitives> registration;

}  // namespace
}  // namespace thaw::cuda::primitives
