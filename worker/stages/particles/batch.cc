#include "worker/stages/particles/batch.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "absl/functional/function_ref.h"
#include "proto/status_macros.h"
#include "worker/compute/parallel.h"
#include "worker/io/mrc.h"

namespace thaw::particles {
namespace {

constexpr int kImagesPerRun = 32;  // Enough to repay opening a stack.

bool AllFinite(std::span<const float> image) {
  // Adding one to an exponent of all ones carries into the sign bit.
  uint32_t carries = 0;
#pragma omp simd reduction(| : carries)
  for (size_t i = 0; i < image.size(); ++i) {
    carries |= (std::bit_cast<uint32_t>(image[i]) & 0x7F800000U) + 0x00800000U;
  }
  return (carries & 0x80000000U) == 0;
}

// `take` may keep the image by moving from it.
absl::Status ForEachImage(const Inputs& inputs, const Batch& batch, int begin, int end,
                          absl::FunctionRef<void(int, std::vector<float>&)> take) {
  const int box_pixels = batch.box_pixels;
  return ParallelFor((end - begin + kImagesPerRun - 1) / kImagesPerRun, [&](int run) {
    io::FileHandle file;
    io::MrcHeader header;
    std::vector<float> image;
    const int first = begin + run * kImagesPerRun;
    for (int i = first; i < std::min(end, first + kImagesPerRun); ++i) {
      const io::ParticleRow& row = batch.rows[i];
      const std::string& stack = batch.stacks[row.stack];
      if (file == nullptr || row.stack != batch.rows[i - 1].stack) {
        THAW_ASSIGN_OR_RETURN(file, OpenStack(inputs, batch.table, batch.is_bare_stack, stack));
        THAW_ASSIGN_OR_RETURN(header, io::ReadMrcHeader(*file));
        if (header.columns != box_pixels || header.rows != box_pixels) {
          return io::BadInput(stack, "has changed since the job began");
        }
      }
      image.resize(box_pixels * box_pixels);
      THAW_RETURN_IF_ERROR(io::ReadMrcSections(*file, header, row.section, image));
      if (!AllFinite(image)) {
        const auto bad = std::ranges::find_if_not(image, [](float v) { return std::isfinite(v); });
        const int pixel = bad - image.begin();
        return io::BadInput(batch.table, "row ", batch.row_numbers[i] + 1, ": image ",
                            row.section + 1, " of ", stack, " has ",
                            std::isnan(*bad) ? "a NaN" : "an infinite",
                            " pixel at x = ", pixel % box_pixels, ", y = ", pixel / box_pixels);
      }
      take(i, image);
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
  return ForEachImage(inputs, batch, begin, end, [&](int i, std::vector<float>& image) {
    const io::ParticleRow& row = batch.rows[i];
    Particle particle = {batch.row_numbers[i], std::move(image), row.ctf, row.pose, row.half};
    take(i, particle);
    image = std::move(particle.image);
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
  return ForEachImage(inputs, batch, 0, batch.size(), [](int, std::vector<float>&) {});
}

}  // namespace thaw::particles
