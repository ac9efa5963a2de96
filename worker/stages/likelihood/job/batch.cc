#include "worker/stages/likelihood/job/batch.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>

#include "absl/functional/function_ref.h"
#include "proto/status_macros.h"
#include "worker/compute/parallel.h"
#include "worker/io/mrc.h"

namespace thaw::likelihood {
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
absl::Status ForEachImage(const Inputs& inputs, const Batch& batch, int box_pixels,
                          absl::FunctionRef<void(int, std::vector<float>&)> take) {
  const int count = batch.rows.size();
  return ParallelFor((count + kImagesPerRun - 1) / kImagesPerRun, [&](int run) {
    io::FileHandle file;
    io::MrcHeader header;
    std::vector<float> image;
    for (int i = run * kImagesPerRun; i < std::min(count, (run + 1) * kImagesPerRun); ++i) {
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

Batch MakeBatch(const std::string& table_file, const io::ParticleTable& table,
                std::span<const int64_t> row_numbers) {
  Batch batch{.table = table_file,
              .is_bare_stack = table.is_bare_stack,
              .row_numbers = {row_numbers.begin(), row_numbers.end()}};
  std::map<int, int> own_numbers;
  for (const int64_t number : row_numbers) {
    io::ParticleRow& row = batch.rows.emplace_back(table.rows[number]);
    const auto [entry, added] = own_numbers.try_emplace(row.stack, batch.stacks.size());
    if (added) batch.stacks.push_back(table.stacks[row.stack]);
    row.stack = entry->second;
  }
  return batch;
}

absl::StatusOr<io::FileHandle> OpenStack(const Inputs& inputs, const std::string& table_file,
                                         bool is_bare_stack, const std::string& stack) {
  return is_bare_stack ? inputs.Open(table_file) : inputs.OpenReferenced(table_file, stack);
}

absl::Status CheckImages(const Inputs& inputs, const Batch& batch, int box_pixels) {
  return ForEachImage(inputs, batch, box_pixels, [](int, std::vector<float>&) {});
}

absl::StatusOr<std::vector<Particle>> LoadParticles(const Inputs& inputs, const Batch& batch,
                                                    const Settings& settings) {
  std::vector<Particle> particles(batch.rows.size());
  const auto keep = [&](int i, std::vector<float>& image) {
    particles[i] = {
        .row = batch.row_numbers[i], .image = std::move(image), .ctf = batch.rows[i].ctf};
    if (settings.local_sigma_degrees) particles[i].pose = batch.rows[i].pose;
  };
  THAW_RETURN_IF_ERROR(ForEachImage(inputs, batch, settings.box_pixels, keep));
  return particles;
}

}  // namespace thaw::likelihood
