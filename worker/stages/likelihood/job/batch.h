#pragma once

// A few rows of the particle table, and their images.

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/io/particle_table.h"
#include "worker/stages/inputs.h"
#include "worker/stages/likelihood/problem.h"

namespace thaw::likelihood {

// Complete in itself, so that a shard need not parse the table.
struct Batch {
  std::string table;  // As the options name it.
  bool is_bare_stack = false;
  std::vector<std::string> stacks;
  std::vector<int64_t> row_numbers;   // In the table, from 0.
  std::vector<io::ParticleRow> rows;  // Their `stack` indexes this batch's list.
};

Batch MakeBatch(const std::string& table_file, const io::ParticleTable& table,
                std::span<const int64_t> row_numbers);

absl::StatusOr<io::FileHandle> OpenStack(const Inputs& inputs, const std::string& table_file,
                                         bool is_bare_stack, const std::string& stack);

// Both read on all cores. kInvalidArgument names the first row with a NaN or infinite pixel.
absl::Status CheckImages(const Inputs& inputs, const Batch& batch, int box_pixels);
absl::StatusOr<std::vector<Particle>> LoadParticles(const Inputs& inputs, const Batch& batch,
                                                    const Settings& settings);

}  // namespace thaw::likelihood
