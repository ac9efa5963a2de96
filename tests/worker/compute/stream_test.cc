// The back end's plumbing, against direct sums. The bundle also has this file compiled by nvcc, so
// on a GPU the same tests show whether the emulation behaves as CUDA does.

#include <gtest/gtest.h>

#include <cmath>
#include <complex>
#include <numeric>
#include <span>
#include <thread>
#include <vector>

#include "worker/compute/cuda/kernel.h"
#include "worker/compute/gpu_module.h"

namespace thaw::cuda {
namespace {

class StreamTest : public testing::Test {
 protected:
  void SetUp() override {
    const absl::StatusOr<const Device*> device = ThawGpuModule()->open(0);
    ASSERT_TRUE(device.ok()) << device.status();
    gpu = static_cast<const Gpu*>(*device);
  }

  const Gpu* gpu = nullptr;
};

// Small whole numbers, whose products are exact at any precision.
std::vector<float> Pattern(int count, int seed) {
  std::vector<float> values(count);
  for (int64_t i = 0; i < count; ++i) values[i] = (i * i * seed + i / 7) % 13 - 6;
  return values;
}

template <typename T>
std::vector<T> Fetch(Stream& stream, const Buffer<T>& buffer) {
  std::vector<T> values(buffer.size());
  stream.Download(buffer.data(), values);
  EXPECT_EQ(stream.Finish(), absl::OkStatus());
  return values;
}

TEST_F(StreamTest, MultipliesBatchesWithTransposesAndPitches) {
  constexpr int kPitch = 9, kStep = 90;
  const std::vector<float> left = Pattern(2 * kStep, 3), right = Pattern(kStep, 5);
  for (int variant = 0; variant < 4; ++variant) {
    const Product product{.rows = 3,
                          .columns = 5,
                          .depth = 7,
                          .left_transposed = variant % 2 == 1,
                          .right_transposed = variant >= 2,
                          .left_pitch = kPitch,
                          .result_pitch = kPitch,
                          .batch = 2,
                          .left_step = kStep,
                          .result_step = kStep,
                          .scale = 2,
                          .keep = -1};
    std::vector<float> expected = Pattern(2 * kStep, 7);
    Stream stream(*gpu);
    const Buffer<float> a = stream.Upload(left), b = stream.Upload(right),
                        c = stream.Upload(expected);
    stream.Multiply(product, a.data(), b.data(), c.data());
    for (int cell = 0; cell < 2 * 3 * 5; ++cell) {
      const int start = cell / 15 * kStep, i = cell / 5 % 3, j = cell % 5;
      float& sum = expected[start + i * kPitch + j] *= -1;
      for (int k = 0; k < 7; ++k) {
        sum += 2 * left[start + (product.left_transposed ? k * kPitch + i : i * kPitch + k)] *
               right[product.right_transposed ? j * 7 + k : k * 5 + j];
      }
    }
    EXPECT_EQ(Fetch(stream, c), expected) << variant;
  }
}

TEST_F(StreamTest, TransformsLinesRectanglesAndBoxesAndBack) {
  for (const FftShape shape : {FftShape{10, 1, 1, 3}, FftShape{7, 4, 1, 2}, FftShape{6, 5, 3, 2}}) {
    const int width = shape.width, half = width / 2 + 1, lines = shape.height * shape.depth;
    const int points = width * lines;
    const std::vector<float> values = Pattern(points * shape.batch, 11);
    Stream stream(*gpu);
    const Buffer<float> real = stream.Upload(values);
    const Buffer<float2> halves = stream.Allocate<float2>(half * lines * shape.batch);
    const Buffer<float2> wholes =
        stream.UploadAs<float2>(std::vector<std::complex<float>>(values.begin(), values.end()));
    stream.Fft(shape, real.data(), halves.data());
    stream.Fft(shape, wholes.data());
    const std::vector<float2> half_found = Fetch(stream, halves),
                              whole_found = Fetch(stream, wholes);
    for (int k = 0; k < values.size(); ++k) {
      std::complex<double> sum;
      for (int r = 0; r < points; ++r) {
        const auto turns = [&](int stride, int size) {
          return static_cast<double>((k / stride % size) * (r / stride % size)) / size;
        };
        const double phase =
            turns(1, width) + turns(width, shape.height) + turns(width * shape.height, shape.depth);
        sum += std::polar(1.0, -2 * M_PI * phase) * double{values[k / points * points + r]};
      }
      const auto error = [&](float2 found) {
        return std::hypot(found.x - sum.real(), found.y - sum.imag());
      };
      ASSERT_LT(error(whole_found[k]), 1e-3);
      ASSERT_LT(k % width < half ? error(half_found[k / width * half + k % width]) : 0, 1e-3);
    }
    stream.InverseFft(shape, halves.data(), real.data());
    stream.InverseFft(shape, wholes.data());
    const std::vector<float> real_back = Fetch(stream, real);
    const std::vector<float2> complex_back = Fetch(stream, wholes);
    for (int i = 0; i < values.size(); ++i) {
      ASSERT_NEAR(real_back[i] / points, values[i], 1e-4);
      ASSERT_NEAR(complex_back[i].x / points, values[i], 1e-4);
    }
  }
}

TEST_F(StreamTest, TransfersMoreThanItsPinnedMemoryHolds) {
  std::vector<int> values(9'000'001);
  std::iota(values.begin(), values.end(), 0);
  Stream stream(*gpu);
  EXPECT_TRUE(Fetch(stream, stream.Upload(values)) == values);
}

__global__ void Accumulate(const float* values, int count, float* total) {
  if (ThreadIndex() < count) atomicAdd(total, values[ThreadIndex()]);
}

TEST_F(StreamTest, FeedsEachBatchOnceFromSeveralThreads) {
  const auto work = [&] {
    Stream stream(*gpu);
    Feed<float> feed(stream, 100);
    const Buffer<float> totals = stream.Zeros<float>(40);
    std::vector<float> expected(40);
    for (int batch = 0; batch < 40; ++batch) {
      const float* values = feed.Next(std::vector<float>(100, batch));
      stream.Launch(Accumulate, Cover(100), values, 100, totals.data() + batch);
      expected[batch] = 100 * batch;
    }
    EXPECT_EQ(Fetch(stream, totals), expected);
  };
  std::thread other(work);
  work();
  other.join();
}

constexpr int kSharedInts = 15000;  // More than the 48 KB that a block has without asking.

__global__ void Cooperate(int* out) {
  int* shared = DynamicShared<int>();
  const int thread = threadIdx.y * blockDim.x + threadIdx.x;
  shared[kSharedInts - 1 - thread] = thread;
  const int odd = __syncthreads_count(thread % 2);
  const int results[] = {shared[kSharedInts - 96 + thread],
                         odd,
                         BlockSum(thread),
                         BlockMax(-thread - 1),
                         WarpSum(thread),
                         __shfl_down_sync(kWholeWarp, thread, 3, 8),
                         __shfl_up_sync(kWholeWarp, thread, 1),
                         __shfl_sync(kWholeWarp, thread, 18, 16),
                         __popc(__ballot_sync(kWholeWarp, thread < 40))};
  for (int i = 0; i < 9; ++i) out[9 * thread + i] = results[i];
}

TEST_F(StreamTest, ThreadsOfABlockCooperate) {
  Stream stream(*gpu);
  const Buffer<int> out = stream.Allocate<int>(9 * 96);
  stream.Launch(Cooperate, {1, dim3(16, 6), kSharedInts * sizeof(int)}, out.data());
  std::vector<int> expected;
  for (int t = 0; t < 96; ++t) {
    expected.insert(expected.end(), {95 - t, 48, 4560, -1, t / 32 * 1024 + 496,
                                     t % 8 < 5 ? t + 3 : t, t % 32 > 0 ? t - 1 : t, t / 16 * 16 + 2,
                                     t < 32   ? 32
                                     : t < 64 ? 8
                                              : 0});
  }
  EXPECT_EQ(Fetch(stream, out), expected);
}

TEST_F(StreamTest, KeepsItsFirstFailureAndLeavesTheGpuUsable) {
  std::vector<float> untouched = {5};
  {
    Stream stream(*gpu);
    const Buffer<float> total = stream.Zeros<float>(1);
    const Buffer<float> vast = stream.Allocate<float>(int64_t{1} << 40);
    stream.Launch(Accumulate, Cover(1), vast.data(), 1, total.data());
    stream.Download(total.data(), untouched);
    EXPECT_TRUE(absl::IsResourceExhausted(stream.Finish()));
  }
  {
    Stream stream(*gpu);
    stream.Launch(Accumulate, {dim3(1, 70000), 32}, nullptr, 0, nullptr);
    EXPECT_TRUE(absl::IsInternal(stream.Finish()));
  }
  Stream stream(*gpu);
  stream.Launch(Accumulate, Cover(0), nullptr, 0, nullptr);
  EXPECT_EQ(Fetch(stream, stream.Upload(untouched)), std::vector<float>{5});
}

TEST_F(StreamTest, SizesBatchesFromFreeMemoryAndHalvesThem) {
  std::vector<int64_t> tried;
  const auto run = [&](int64_t batch) {
    tried.push_back(batch);
    return batch > 2 ? absl::ResourceExhaustedError("") : absl::DataLossError("");
  };
  EXPECT_TRUE(absl::IsDataLoss(gpu->WithLargestBatch(9, 1, run)));
  EXPECT_TRUE(absl::IsDataLoss(gpu->WithLargestBatch(9, gpu->FreeBytes(), run)));
  EXPECT_EQ(tried, (std::vector<int64_t>{9, 5, 3, 2, 1}));
}

}  // namespace
}  // namespace thaw::cuda
