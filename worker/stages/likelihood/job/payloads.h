#pragma once

// What the likelihood's tasks pass to one another. These bytes never outlive a build: a task's key
// includes a hash of the worker's sources.

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/stages/blob.h"
#include "worker/stages/likelihood/calibration.h"
#include "worker/stages/likelihood/job/batch.h"
#include "worker/stages/likelihood/job/model_set.h"
#include "worker/stages/likelihood/scorer.h"

namespace thaw::likelihood {

// What intake decided.
struct Plan {
  int box_pixels = 0;
  double pixel_angstrom = 0;
  bool table_has_defocus = true;
  int64_t particle_count = 0;
  ModelSet models;
  std::vector<int> shard_sizes;
  std::vector<int64_t> pictured_rows;  // For the report; ascending.
  std::vector<std::string> notes;
};

// A particle beside its best projection, both reduced to `size` × `size`.
struct Picture {
  int64_t row = 0;
  int size = 0;
  std::vector<float> image, projection;
};

struct Scores {
  std::vector<int64_t> row_numbers;
  std::vector<ParticleScore> particles;
  std::vector<Picture> pictures;
};

// For Plan, Batch, Calibration and Scores.
template <typename Payload>
Blob Pack(const Payload& payload);
template <typename Payload>
absl::StatusOr<Payload> Unpack(const Blobs& blobs, const std::string& name);

}  // namespace thaw::likelihood
