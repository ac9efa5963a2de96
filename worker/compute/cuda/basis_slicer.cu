#include "worker/compute/basis_slicer.h"

#include <algorithm>
#include <vector>

#include "worker/compute/cuda/kernel.h"

namespace thaw::cuda::basis_slicer {
namespace {

constexpr int64_t kFloatsPerRound = int64_t{1} << 27;  // Of slices: 512 MB.
constexpr int kLanes = BasisGrid::kColumnMultiple;
// Samples come in sixteens and have a multiple of sixteen floats, so blocks are always full.
constexpr int kThreads = 256;

struct Problem {
  SliceGrid grid;
  int columns, samples;
  const float *kx, *ky, *whitening;
  const SliceSample* images;
  const Rotation* rotations;
};

// A thread for each float of each sample, so that neighbours read neighbouring floats of a voxel.
struct Place {
  __device__ explicit Place(const Problem& problem)
      : floats(2 * problem.columns),
        member(ThreadIndex() % floats),
        imaginary(member >= problem.columns),
        sample(ThreadIndex() / floats % problem.samples),
        image(ThreadIndex() / floats / problem.samples),
        value(problem.images[ThreadIndex() / floats]),
        stencil(problem.grid, problem.rotations[image], problem.kx[sample], problem.ky[sample]),
        factor(problem.whitening[sample] * value.transfer * (imaginary ? stencil.sign : 1)) {}

  int floats, member;
  bool imaginary;
  int sample, image;
  SliceSample value;
  Stencil stencil;
  float factor;  // From the grid to a whitened slice.
};

__global__ void Cut(Problem problem, const float* basis, float* q) {
  const Place place(problem);
  float sum = 0;
  for (int corner = 0; corner < 8; ++corner) {
    sum += place.stencil.Weight(corner) *
           basis[place.stencil.Voxel(problem.grid, corner) * place.floats + place.member];
  }
  q[ThreadIndex()] = place.factor * sum;
}

// A block for each image, and a thread for each of its products.
__global__ void Multiply(Problem problem, const float* q, float* products) {
  const int k = problem.columns;
  const int row = threadIdx.x / k;
  const int column = threadIdx.x % k;
  const int64_t first = int64_t{blockIdx.x} * problem.samples;
  const float* real = q + first * 2 * k;
  float sum = 0;
  for (int i = 0; i < problem.samples; ++i, real += 2 * k) {
    const SliceSample& sample = problem.images[first + i];
    sum += real[column] * (row < k ? real[row] : problem.whitening[i] * sample.real) +
           real[k + column] * (row < k ? real[k + row] : problem.whitening[i] * sample.imaginary);
  }
  products[int64_t{blockIdx.x} * blockDim.x + threadIdx.x] = sum;
}

// With g = y·vᵀ − Q·T, a row's expected misfit is y² − Q·(y·v + g).
__global__ void Scatter(Problem problem, const float* q, const float* moments, float* gradient,
                        double* misfit, double* weight) {
  const Place place(problem);
  const int k = problem.columns;
  const int column = place.member % k;
  const float* row = q + ThreadIndex() - column;
  const float* own = moments + int64_t{place.image} * (k + 1) * k + column;
  const float y = problem.whitening[place.sample] *
                  (place.imaginary ? place.value.imaginary : place.value.real);
  float g = y * own[k * k];
  for (int j = 0; j < k; ++j) g -= row[j] * own[j * k];

  float unexplained = (column == 0 ? y * y : 0) - row[column] * (y * own[k * k] + g);
  for (int distance = kLanes / 2; distance > 0; distance /= 2) {
    unexplained += __shfl_xor_sync(kWholeWarp, unexplained, distance);
  }
  const double square = place.value.transfer * place.value.transfer;
  if (square == 0) return;
  if (column % kLanes == 0) atomicAdd(misfit + place.sample, square * unexplained);
  if (place.member == 0) atomicAdd(weight + place.sample, square);
  for (int corner = 0; corner < 8; ++corner) {
    atomicAdd(gradient + place.stencil.Voxel(problem.grid, corner) * place.floats + place.member,
              g * place.factor * place.stencil.Weight(corner));
  }
}

class GpuBasisSlicer : public BasisSlicer {
 public:
  GpuBasisSlicer(const Gpu& gpu, const SliceFrequencies& frequencies,
                 std::span<const float> whitening, const BasisGrid& basis)
      : stream_(gpu),
        grid_(basis.grid),
        columns_(basis.columns),
        record_(basis.record_size()),
        samples_(frequencies.size()),
        kx_(stream_.Upload(frequencies.x)),
        ky_(stream_.Upload(frequencies.y)),
        whitening_(stream_.Upload(whitening)),
        basis_(stream_.Upload(basis.values)) {}

  absl::Status Correlate(std::span<const SliceSample> images, std::span<const Rotation> rotations,
                         std::span<float> products) override {
    return ForEachRound(images, rotations, [&](int64_t first, int64_t count) {
      stream_.Download(records_.data(), products.subspan(first * record_, count * record_));
      return stream_.Finish();
    });
  }

  absl::Status AddResiduals(std::span<const SliceSample> images,
                            std::span<const Rotation> rotations, Respond respond) override {
    // The sums must have their room before a round takes what is left.
    if (gradient_.size() == 0) {
      THAW_RETURN_IF_ERROR(AllocateRound(1));
      AllocateSums();
    }
    return ForEachRound(images, rotations, [&](int64_t first, int64_t count) {
      std::vector<float> products(count * record_);
      std::vector<float> moments(products.size());
      stream_.Download(records_.data(), products);
      THAW_RETURN_IF_ERROR(stream_.Finish());
      respond(first, products, moments);
      stream_.Upload(moments, records_.data());
      stream_.Launch(Scatter, EveryFloat(count), problem(), q_.data(), records_.data(),
                     gradient_.data(), misfit_.data(), weight_.data());
      return stream_.status();
    });
  }

  absl::StatusOr<Residuals> TakeResiduals() override {
    AllocateSums();
    Residuals residuals{BasisGrid(grid_, columns_), std::vector<double>(samples_),
                        std::vector<double>(samples_)};
    stream_.Download(gradient_.data(), residuals.gradient.values);
    stream_.Download(misfit_.data(), residuals.misfit);
    stream_.Download(weight_.data(), residuals.weight);
    THAW_RETURN_IF_ERROR(stream_.Finish());
    return residuals;
  }

 private:
  Problem problem() const {
    return {grid_,      columns_,          samples_,       kx_.data(),
            ky_.data(), whitening_.data(), images_.data(), rotations_.data()};
  }
  int64_t SliceFloats() const { return int64_t{samples_} * 2 * columns_; }
  Grid EveryFloat(int64_t images) const { return Cover(images * SliceFloats(), kThreads); }

  void AllocateSums() {
    if (gradient_.size() > 0) return;
    gradient_ = stream_.Zeros<float>(basis_.size());
    misfit_ = stream_.Zeros<double>(samples_);
    weight_ = stream_.Zeros<double>(samples_);
  }

  // For as many images as there is room for.
  absl::Status AllocateRound(int64_t wanted) {
    THAW_RETURN_IF_ERROR(stream_.Finish());
    const auto release = [&] {
      rotations_ = {};
      images_ = {};
      q_ = {};
      records_ = {};
    };
    release();
    asked_ = wanted;
    const int64_t bytes =
        samples_ * sizeof(SliceSample) + (SliceFloats() + record_) * sizeof(float);
    return stream_.gpu().WithLargestBatch(wanted, bytes, [&](int64_t round) {
      release();
      Stream trial(stream_.gpu());  // A stream never forgets a failure.
      rotations_ = trial.Allocate<Rotation>(round);
      images_ = trial.Allocate<SliceSample>(round * samples_);
      q_ = trial.Allocate<float>(round * SliceFloats());
      records_ = trial.Allocate<float>(round * record_);
      return trial.Finish();
    });
  }

  // Calls use(first, count) with those images' slices in q_ and their products in records_.
  absl::Status ForEachRound(std::span<const SliceSample> images,
                            std::span<const Rotation> rotations,
                            absl::FunctionRef<absl::Status(int64_t, int64_t)> use) {
    const int64_t total = rotations.size();
    const int64_t wanted = std::min(total, kFloatsPerRound / SliceFloats() + 1);
    if (asked_ < wanted) THAW_RETURN_IF_ERROR(AllocateRound(wanted));
    const int64_t round = rotations_.size();
    for (int64_t first = 0; first < total; first += round) {
      const int64_t count = std::min(round, total - first);
      stream_.Upload(rotations.subspan(first, count), rotations_.data());
      stream_.Upload(images.subspan(first * samples_, count * samples_), images_.data());
      stream_.Launch(Cut, EveryFloat(count), problem(), basis_.data(), q_.data());
      stream_.Launch(Multiply, {dim3(count), dim3(record_)}, problem(), q_.data(), records_.data());
      THAW_RETURN_IF_ERROR(use(first, count));
    }
    return stream_.status();
  }

  Stream stream_;
  SliceGrid grid_;
  int columns_, record_, samples_;
  int64_t asked_ = 0;  // The images for which the buffers of a round were last sought.
  Buffer<float> kx_, ky_, whitening_, basis_, gradient_, q_, records_;
  Buffer<double> misfit_, weight_;
  Buffer<SliceSample> images_;
  Buffer<Rotation> rotations_;
};

class GpuBasisSlicing : public BasisSlicing {
 public:
  explicit GpuBasisSlicing(const Gpu& gpu) : gpu_(gpu) {}

  absl::StatusOr<std::unique_ptr<BasisSlicer>> Start(const SliceFrequencies& frequencies,
                                                     std::span<const float> whitening,
                                                     BasisGrid basis) const override {
    return std::make_unique<GpuBasisSlicer>(gpu_, frequencies, whitening, basis);
  }

 private:
  const Gpu& gpu_;
};

const Registration<GpuBasisSlicing> registration;

}  // namespace
}  // namespace thaw::cuda::basis_slicer
