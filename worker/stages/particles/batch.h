#pragma once

// A few rows of a particle table, and their images.
//
// Stages see plain images: all have the batch's box and pixel size, and each is modelled by its Ctf
// and Pose alone (plain_image.h says how), as physics/ctf.h and physics/pose.h describe. The
// contrast may have either sign, and images are not normalised.
//
// An image that had to be unzipped, resampled or cropped goes into the worker's cache
// (image_cache.h). Crops are kept at 128 pixels or the next multiple of 64, so that stages with
// different bands share them. The cache changes no value.

#include <cstdint>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "worker/io/particle_table.h"
#include "worker/stages/inputs.h"
#include "worker/stages/pack.h"

namespace thaw::io {
THAW_FIELDS(Aberrations, odd_zernike, even_zernike, magnification)
THAW_FIELDS(OpticsGroup, first_row, pixel, box, filter, aberrations)
}  // namespace thaw::io

namespace thaw::particles {

// Complete in itself, so that a shard need not parse the table.
struct Batch {
  int box_pixels = 0;
  double pixel_angstrom = 0;
  std::vector<int64_t> row_numbers;  // In the table, from 0.

  // The rest is for the loader.
  std::string table;
  bool is_bare_stack = false;
  int uncropped_box_pixels = 0;
  std::vector<std::string> stacks;
  std::vector<io::OpticsGroup> groups;
  std::vector<io::ParticleRow> rows;  // Their `stack` and `group` index the lists above.

  int size() const { return row_numbers.size(); }
};
THAW_FIELDS(Batch, box, pixel, row_numbers, table, is_bare_stack, uncropped, stacks, groups, rows)

struct Particle {
  int64_t row = 0;           // In the table, from 0.
  std::vector<float> image;  // box × box finite values, x fastest.
  Ctf ctf;
  Pose pose;     // What the table lacks is 0.
  int half = 0;  // 0 or 1: see io::ParticleRow.
};

// Calls take(index in the batch, particle) once for each, from all cores at once and in no fixed
// order. Each thread holds one image, which `take` may keep by moving from it. Called within a
// parallel region, it uses the calling thread alone. kInvalidArgument names a row with a
// NaN or infinite pixel.
absl::Status ForEachParticle(const Inputs& inputs, const Batch& batch,
                             absl::FunctionRef<void(int, Particle&)> take);
// The same for the indices from `begin` to before `end`.
absl::Status ForEachParticle(const Inputs& inputs, const Batch& batch, int begin, int end,
                             absl::FunctionRef<void(int, Particle&)> take);

absl::StatusOr<std::vector<Particle>> LoadParticles(const Inputs& inputs, const Batch& batch);

// Only reads the images, so that a bad one can stop a job before its heavy work.
absl::Status CheckImages(const Inputs& inputs, const Batch& batch);

absl::StatusOr<io::FileHandle> OpenStack(const Inputs& inputs, const std::string& table_file,
                                         bool is_bare_stack, const std::string& stack);

}  // namespace thaw::particles
