#pragma once

// Output tables keep the input's rows, identities and unknown columns, and point at its stacks.

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "worker/io/particle_table.h"

namespace thaw::particles {

// Replaces the input's column of that label, or follows the others. Ours are labelled "thaw...".
struct Column {
  std::string label;
  std::function<double(int64_t row)> value;  // Called from several threads.
  int decimals = 4;
};

// Angles and origins, in the labels and units that suit the table. `pose` is in the frame of the
// loaded image; where it gives nothing, the row keeps its own. The result refers to `table`.
std::vector<Column> PoseColumns(const io::ParticleTable& table,
                                const std::function<std::optional<Pose>(int64_t row)>& pose);

// The text of a STAR file with every row, or with these.
std::string EncodeStar(const io::ParticleTable& table, std::span<const Column> columns);
std::string EncodeStar(const io::ParticleTable& table, std::span<const Column> columns,
                       std::span<const int64_t> rows);

}  // namespace thaw::particles
