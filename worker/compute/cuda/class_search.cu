#include "worker/compute/class_search.h"

#include <algorithm>
#include <cmath>
#include <span>

#include "worker/compute/cuda/kernel.h"

namespace thaw::cuda::class_search {
namespace {

constexpr int kThreads = 128;

__global__ void ShiftImages(const float* real, const float* imaginary, const float* cos,
                            const float* sin, int frequencies, int shifts, int64_t count,
                            float* real_rows, float* imaginary_rows) {
  const int64_t index = ThreadIndex();
  if (index >= count) return;
  const int ramp = index % (frequencies * shifts);
  const int64_t from = index / (frequencies * shifts) * frequencies + index % frequencies;
  const float2 value =
      Times(make_float2(real[from], imaginary[from]), make_float2(cos[ramp], sin[ramp]));
  real_rows[index] = value.x;
  imaginary_rows[index] = value.y;
}

// A batch's arrays, as in ClassTemplates and ClassImages.
struct Terms {
  __device__ float LogMass(int64_t image, int number) const {
    const ClassCell cell(number, columns, half_turns);
    const int64_t row = image * shifts + cell.shift, product = row * columns + cell.column;
    return real_products[product] +
           (cell.turn < half_turns ? 1 : -1) * imaginary_products[product] -
           norms[image * columns + cell.column] + log_prior[cell.column] +
           turn_log_prior[image * 2 * half_turns + cell.turn] + shift_log_prior[row];
  }

  int columns, half_turns, shifts;
  const float *real_products, *imaginary_products, *norms;
  const float *log_prior, *turn_log_prior, *shift_log_prior, *uniform;
};

// A block for each image. The cumulative posterior runs through one thread's cells after another's.
__global__ void DrawCells(Terms terms, ClassPosterior* posteriors) {
  __shared__ float masses[kThreads];
  const int image = blockIdx.x, thread = threadIdx.x, cells = 2 * terms.shifts * terms.columns;
  float top = -HUGE_VALF;
  int top_cell = 0;
  for (int cell = thread; cell < cells; cell += kThreads) {
    const float value = terms.LogMass(image, cell);
    if (value > top) top = value, top_cell = cell;
  }
  const float peak = BlockMax(top);
  const int best_cell = BlockMax(top == peak ? top_cell : 0);
  float own = 0;
  for (int cell = thread; cell < cells; cell += kThreads) {
    own += expf(terms.LogMass(image, cell) - peak);
  }
  masses[thread] = own;
  __syncthreads();

  float before = 0, after = 0, total = 0;
  for (int other = 0; other < kThreads; ++other) {
    if (other == thread) before = total;
    total += masses[other];
    if (other == thread) after = total;
  }
  ClassPosterior& posterior = posteriors[image];
  if (thread == 0) {
    posterior.log_evidence = peak + logf(total);
    posterior.best_cell = best_cell;
  }
  const auto place = [&](int draw) {
    return fminf((draw + terms.uniform[image]) / ClassPosterior::kDraws, 0.999999F) * total;
  };
  int draw = 0;
  while (draw < ClassPosterior::kDraws && place(draw) < before) ++draw;
  const auto is_wanted = [&](float bound) {
    return draw < ClassPosterior::kDraws && place(draw) < fminf(bound, after);
  };
  for (int cell = thread; cell < cells && is_wanted(after); cell += kThreads) {
    before += expf(terms.LogMass(image, cell) - peak);
    while (is_wanted(before)) posterior.cells[draw++] = cell;
  }
  while (is_wanted(after)) posterior.cells[draw++] = top_cell;  // What rounding has left.
}

class GpuClassSearcher : public ClassSearcher {
 public:
  GpuClassSearcher(const Gpu& gpu, const ClassTemplates& templates) : gpu_(gpu), t_(templates) {}

  absl::Status Upload() {
    Stream stream(gpu_);
    real_ = stream.Upload(t_.real);
    imaginary_ = stream.Upload(t_.imaginary);
    power_ = stream.Upload(t_.power);
    log_prior_ = stream.Upload(t_.log_prior);
    cos_ = stream.Upload(t_.ramp_real);
    sin_ = stream.Upload(t_.ramp_imaginary);
    return stream.Finish();
  }

  absl::StatusOr<std::vector<ClassPosterior>> Search(const ClassImages& images) override {
    std::vector<ClassPosterior> posteriors(images.count);
    if (images.count == 0) return posteriors;
    const int64_t bytes = 2 * sizeof(float) * (t_.shifts + 2) * (t_.frequencies + t_.columns);
    THAW_RETURN_IF_ERROR(gpu_.WithLargestBatch(images.count, bytes, [&](int64_t batch) {
      return SearchInBatches(images, batch, posteriors);
    }));
    return posteriors;
  }

 private:
  absl::Status SearchInBatches(const ClassImages& images, int64_t batch,
                               std::span<ClassPosterior> posteriors) const {
    const int depth = t_.frequencies, shifts = t_.shifts, columns = t_.columns;
    Stream stream(gpu_);
    const auto allocate = [&](int64_t each) { return stream.Allocate<float>(batch * each); };
    const Buffer<float> real = allocate(depth), imaginary = allocate(depth);
    const Buffer<float> weight = allocate(depth), norms = allocate(columns);
    const Buffer<float> real_rows = allocate(shifts * depth);
    const Buffer<float> imaginary_rows = allocate(shifts * depth);
    const Buffer<float> real_products = allocate(shifts * columns);
    const Buffer<float> imaginary_products = allocate(shifts * columns);
    const Buffer<float> turn_prior = allocate(2 * t_.half_turns), shift_prior = allocate(shifts);
    const Buffer<float> uniform = allocate(1);
    const Buffer<ClassPosterior> results = stream.Allocate<ClassPosterior>(images.count);
    for (int64_t first = 0; first < images.count; first += batch) {
      const int count = std::min<int64_t>(batch, images.count - first);
      const auto upload = [&](std::span<const float> all, const Buffer<float>& to) {
        const int64_t each = to.size() / batch;
        stream.Upload(all.subspan(first * each, count * each), to.data());
      };
      upload(images.real, real);
      upload(images.imaginary, imaginary);
      upload(images.weight, weight);
      upload(images.turn_log_prior, turn_prior);
      upload(images.shift_log_prior, shift_prior);
      upload(images.uniform, uniform);
      const int64_t values = int64_t{count} * shifts * depth;
      stream.Launch(ShiftImages, Cover(values), real.data(), imaginary.data(), cos_.data(),
                    sin_.data(), depth, shifts, values, real_rows.data(), imaginary_rows.data());
      const Product product{.rows = count * shifts, .columns = columns, .depth = depth};
      stream.Multiply(product, real_rows.data(), real_.data(), real_products.data());
      stream.Multiply(product, imaginary_rows.data(), imaginary_.data(), imaginary_products.data());
      stream.Multiply({.rows = count, .columns = columns, .depth = depth}, weight.data(),
                      power_.data(), norms.data());
      const Terms terms{columns,
                        t_.half_turns,
                        shifts,
                        real_products.data(),
                        imaginary_products.data(),
                        norms.data(),
                        log_prior_.data(),
                        turn_prior.data(),
                        shift_prior.data(),
                        uniform.data()};
      stream.Launch(DrawCells, {dim3(count), dim3(kThreads)}, terms, results.data() + first);
    }
    stream.Download(results.data(), posteriors);
    return stream.Finish();
  }

  const Gpu& gpu_;
  const ClassTemplates& t_;
  Buffer<float> real_, imaginary_, power_, log_prior_, cos_, sin_;
};

class GpuClassSearch : public ClassSearch {
 public:
  explicit GpuClassSearch(const Gpu& gpu) : gpu_(gpu) {}

  absl::StatusOr<std::unique_ptr<ClassSearcher>> Prepare(
      const ClassTemplates& templates) const override {
    auto searcher = std::make_unique<GpuClassSearcher>(gpu_, templates);
    THAW_RETURN_IF_ERROR(searcher->Upload());
    return std::unique_ptr<ClassSearcher>(std::move(searcher));
  }

 private:
  const Gpu& gpu_;
};

const Registration<GpuClassSearch> registration;

}  // namespace
}  // namespace thaw::cuda::class_search
