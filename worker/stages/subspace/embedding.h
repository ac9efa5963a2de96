#pragma once

// Every particle's coordinates, in standard deviations of their components.

#include <cstdint>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "worker/stages/pack.h"
#include "worker/stages/subspace/posterior.h"

namespace thaw::subspace {

// The posteriors of a shard's particles under a prior of N(0, I). A blank image has NaN.
struct Measurements {
  // Keeps more than `dimensions` where the learned prior could use them.
  static Measurements Blank(std::vector<int64_t> rows, int dimensions);

  // Undoes the division of the image by its noise. Different particles may be set at once.
  void Set(int64_t particle, const Posterior& posterior, double noise);

  std::vector<int64_t> rows;
  int dimensions = 0;
  std::vector<double> contrast, means, covariances;
};
THAW_FIELDS(Measurements, rows, dimensions, contrast, means, covariances)

// By row of the table.
struct Embedding {
  std::vector<double> contrast;                  // With a mean of 1.
  std::vector<double> coordinates, covariances;  // The posterior, under the learned prior.
  std::vector<double> unbiased, precisions;      // The likelihood.
  int gaussians = 1;                             // In the learned prior.
};

// The first `signal` components get a prior that is learned from the particles (mixture.h). The
// shards from number `fitted_shards` on are junk, which gets a posterior but no likelihood.
absl::StatusOr<Embedding> Embed(int64_t rows, int dimensions, int signal, int fitted_shards,
                                int shards,
                                absl::FunctionRef<absl::StatusOr<Measurements>(int)> read_shard);

}  // namespace thaw::subspace
