#include "worker/stages/particles/batch.h"

#include <omp.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>
#include <numeric>
#include <utility>

#include "absl/functional/function_ref.h"
#include "proto/status_macros.h"
#include "worker/compute/parallel.h"
#include "worker/io/image_file.h"
#include "worker/stages/particles/plain_image.h"

namespace thaw::particles {
namespace {

constexpr int kLeastImagesPerRun = 8;  // Enough to repay opening a stack.
constexpr int kRunsPerThread = 4;

bool AllFinite(std::span<const float> image) {
  // Adding one to an exponent of all ones carries into the sign bit.
  uint32_t carries = 0;
#pragma omp simd reduction(| : carries)
  for (size_t i = 0; i < image.size(); ++i) {
    carries |= (std::bit_cast<uint32_t>(image[i]) & 0x7F800000U) + 0x00800000U;
  }
  return (carries & 0x80000000U) == 0;
}

// Reads a batch's images for one thread.
class Reader {
 public:
  Reader(const Inputs& inputs, const Batch& batch) : inputs_(inputs), batch_(batch) {}

  // Leaves the image as it is stored.
  absl::Status Read(int index, std::vector<float>& image) {
    const io::ParticleRow& row = batch_.rows[index];
    const std::string& stack = batch_.stacks[row.stack];
    if (std::exchange(stack_, row.stack) != row.stack) {
      THAW_ASSIGN_OR_RETURN(const io::FileHandle file,
                            OpenStack(inputs_, batch_.table, batch_.is_bare_stack, stack));
      THAW_ASSIGN_OR_RETURN(images_, io::OpenImages(file));
    }
    const int box = images_->shape().width;
    if (images_->shape().height != box || row.section >= images_->shape().count) {
      return io::BadInput(stack, "has changed since the job began");
    }
    image.resize(box * box);
    THAW_RETURN_IF_ERROR(images_->Read(row.section, image));
    if (AllFinite(image)) return absl::OkStatus();
    const auto bad = std::ranges::find_if_not(image, [](float v) { return std::isfinite(v); });
    const int pixel = bad - image.begin();
    return io::BadInput(batch_.table, "row ", batch_.row_numbers[index] + 1, ": image ",
                        row.section + 1, " of ", stack, " has ",
                        std::isnan(*bad) ? "a NaN" : "an infinite", " pixel at x = ", pixel % box,
                        ", y = ", pixel / box);
  }

  // For the image last read.
  const ImageRestorer& RestorerFor(int group) {
    constexpr size_t kMostRestorers = 16;
    if (restorers_.size() > kMostRestorers) restorers_.clear();
    const int box = images_->shape().width;
    return restorers_
        .try_emplace({group, box}, batch_.groups[group], box, batch_.box_pixels,
                     batch_.pixel_angstrom)
        .first->second;
  }

 private:
  const Inputs& inputs_;
  const Batch& batch_;
  int stack_ = -1;
  std::unique_ptr<const io::ImageFile> images_;
  std::map<std::pair<int, int>, ImageRestorer> restorers_;
};

// Images go in the order of their files, which suits disks and is the only quick one under gzip.
absl::Status ForEachImage(const Inputs& inputs, const Batch& batch, int begin, int end,
                          absl::FunctionRef<void(int, Reader&, Particle&)> take) {
  std::vector<int> order(end - begin);
  std::iota(order.begin(), order.end(), begin);
  std::ranges::sort(
      order, {}, [&](int i) { return std::tuple(batch.rows[i].stack, batch.rows[i].section, i); });
  const int64_t count = order.size();
  const int threads = omp_in_parallel() != 0 ? 1 : omp_get_max_threads();
  const int runs = std::min<int64_t>((count + kLeastImagesPerRun - 1) / kLeastImagesPerRun,
                                     threads == 1 ? 1 : kRunsPerThread * threads);
  return ParallelFor(runs, [&](int run) {
    Reader reader(inputs, batch);
    Particle particle;
    for (int64_t i = count * run / runs; i < count * (run + 1) / runs; ++i) {
      THAW_RETURN_IF_ERROR(reader.Read(order[i], particle.image));
      take(order[i], reader, particle);
    }
    return absl::OkStatus();
  });
}

}  // namespace

absl::StatusOr<io::FileHandle> OpenStack(const Inputs& inputs, const std::string& table_file,
                                         bool is_bare_stack, const std::string& stack) {
  return is_bare_stack ? inputs.Open(table_file) : inputs.OpenReferenced(table_file, stack);
}

absl::Status ForEachParticle(const Inputs& inputs, const Batch& batch, int begin, int end,
                             absl::FunctionRef<void(int, Particle&)> take) {
  return ForEachImage(inputs, batch, begin, end, [&](int i, Reader& reader, Particle& particle) {
    const io::ParticleRow& row = batch.rows[i];
    const ImageRestorer& restorer = reader.RestorerFor(row.group);
    particle.row = batch.row_numbers[i];
    particle.ctf = restorer.PlainCtf(row.ctf);
    particle.pose = restorer.PlainPose(row.pose);
    particle.half = row.half;
    restorer.Restore(particle.ctf, particle.image);
    take(i, particle);
  });
}

absl::Status ForEachParticle(const Inputs& inputs, const Batch& batch,
                             absl::FunctionRef<void(int, Particle&)> take) {
  return ForEachParticle(inputs, batch, 0, batch.size(), take);
}

absl::StatusOr<std::vector<Particle>> LoadParticles(const Inputs& inputs, const Batch& batch) {
  std::vector<Particle> particles(batch.size());
  THAW_RETURN_IF_ERROR(ForEachParticle(
      inputs, batch, [&](int i, Particle& particle) { particles[i] = std::move(particle); }));
  return particles;
}

absl::Status CheckImages(const Inputs& inputs, const Batch& batch) {
  return ForEachImage(inputs, batch, 0, batch.size(), [](int, Reader&, Particle&) {});
}

}  // namespace thaw::particles
