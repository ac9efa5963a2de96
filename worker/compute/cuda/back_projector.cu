#include "worker/compute/back_projector.h"

#include <algorithm>
#include <vector>

#include "worker/compute/cuda/kernel.h"

namespace thaw::cuda::back_projector {
namespace {

// The floats of two voxels that are neighbours along x. A sample's threads add to them together,
// which the memory system serves as one or two requests.
constexpr int kThreadsPerSample = 8;

__global__ void Insert(SliceGrid grid, const float* kx, const float* ky, int samples,
                       const SliceSample* images, const Insertion* insertions, int64_t threads,
                       float* sums) {
  const int64_t thread = ThreadIndex();
  const int member = thread % 4;
  if (thread >= threads || member == 3) return;
  const int step_x = thread / 4 % 2;
  const int i = thread / kThreadsPerSample % samples;
  const Insertion& insertion = insertions[thread / kThreadsPerSample / samples];
  const SliceSample sample = images[int64_t{insertion.image} * samples + i];
  if (sample.transfer == 0) return;
  const Stencil stencil(grid, insertion.rotation, kx[i], ky[i]);
  const float value = insertion.weight * sample.transfer *
                      (member == 0   ? sample.real
                       : member == 1 ? stencil.sign * sample.imaginary
                                     : sample.transfer);
  float* own = sums + 4 * insertion.grid * grid.voxels() + member;
  for (int corner = step_x; corner < 8; corner += 2) {
    atomicAdd(own + 4 * stencil.Voxel(grid, corner), value * stencil.Weight(corner));
  }
}

class GpuBackProjector : public BackProjector {
 public:
  GpuBackProjector(const Gpu& gpu, const SliceFrequencies& frequencies, const SliceGrid& grid,
                   int grid_count)
      : stream_(gpu),
        grid_(grid),
        kx_(stream_.Upload(frequencies.x)),
        ky_(stream_.Upload(frequencies.y)),
        sums_(stream_.Zeros<VoxelSum>(grid_count * grid.voxels())) {}

  // Returns once the data are on their way, so the caller loads more while the kernel runs.
  absl::Status Add(std::span<const SliceSample> images,
                   std::span<const Insertion> insertions) override {
    if (insertions.empty()) return stream_.status();
    const int64_t total = images.size() / kx_.size();
    if (asked_ < total) THAW_RETURN_IF_ERROR(AllocateImages(total));
    const int64_t round = images_.size() / kx_.size();
    for (int64_t first = 0; first < total; first += round) {
      const int64_t count = std::min(round, total - first);
      std::vector<Insertion> own;
      for (Insertion insertion : insertions) {
        insertion.image -= first;
        if (insertion.image >= 0 && insertion.image < count) own.push_back(insertion);
      }
      if (own.empty()) continue;
      stream_.Upload(images.subspan(first * kx_.size(), count * kx_.size()), images_.data());
      if (insertions_.size() < std::ssize(own))
        insertions_ = stream_.Allocate<Insertion>(own.size());
      stream_.Upload(own, insertions_.data());
      const int64_t threads = std::ssize(own) * kx_.size() * kThreadsPerSample;
      stream_.Launch(Insert, Cover(threads), grid_, kx_.data(), ky_.data(), kx_.size(),
                     images_.data(), insertions_.data(), threads,
                     reinterpret_cast<float*>(sums_.data()));
    }
    return stream_.status();
  }

  absl::StatusOr<GridSums> Take(int grid) override {
    THAW_RETURN_IF_ERROR(stream_.status());
    GridSums sums(grid_.voxels());
    stream_.Download(sums_.data() + grid * grid_.voxels(), sums);
    THAW_RETURN_IF_ERROR(stream_.Finish());
    return sums;
  }

 private:
  // For as many as there is room for.
  absl::Status AllocateImages(int64_t wanted) {
    THAW_RETURN_IF_ERROR(stream_.Finish());
    images_ = {};
    asked_ = wanted;
    return stream_.gpu().WithLargestBatch(
        wanted, kx_.size() * sizeof(SliceSample), [&](int64_t round) {
          Stream trial(stream_.gpu());  // A stream never forgets a failure.
          images_ = trial.Allocate<SliceSample>(round * kx_.size());
          return trial.Finish();
        });
  }

  Stream stream_;
  SliceGrid grid_;
  int64_t asked_ = 0;  // The images for which room was last sought.
  Buffer<float> kx_, ky_;
  Buffer<VoxelSum> sums_;
  Buffer<SliceSample> images_;
  Buffer<Insertion> insertions_;
};

class GpuBackProjection : public BackProjection {
 public:
  explicit GpuBackProjection(const Gpu& gpu) : gpu_(gpu) {}

  absl::StatusOr<std::unique_ptr<BackProjector>> Start(const SliceFrequencies& frequencies,
                                                       const SliceGrid& grid,
                                                       int grid_count) const override {
    return std::make_unique<GpuBackProjector>(gpu_, frequencies, grid, grid_count);
  }

 private:
  const Gpu& gpu_;
};

const Registration<GpuBackProjection> registration;

}  // namespace
}  // namespace thaw::cuda::back_projector
