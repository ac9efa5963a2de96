#pragma once

// Entropic optimal transport between clouds in space, with the squared distance C as the cost.
// For weights a and b, the plan P minimises
//
//   ⟨C, P⟩ + ε·KL(P | a⊗b) + ρ·KL(row sums | a) + ρ·KL(column sums | b),
//
// and an infinite ρ is the usual balanced problem. Sinkhorn's iteration runs in the log domain,
// over-relaxed. The potentials are absorbed into a kernel, which then has few entries that matter
// (Schmitzer's stabilised sparse scaling); it is built again when they have drifted. The kernel is
// kept in blocks, so it is sparsest when neighbours in the target's order are close in space.

#include <limits>
#include <vector>

#include "worker/compute/point_set.h"

namespace thaw {

struct TransportTerms {
  float epsilon = 1;  // Both are squared lengths.
  float rho = std::numeric_limits<float>::infinity();
  float tolerance = 1e-5F;  // Of the column sums, as a share of all the mass.
  int max_iterations = 5000;
};

// Runs on the calling thread. All weights must be positive.
class Transport {
 public:
  // `target` must outlive this.
  explicit Transport(const PointSet& target);

  // Starts from the last call's potentials, so that a source which has moved a little is cheap.
  // False if the iterations ran out.
  bool Solve(const PointSet& source, const TransportTerms& terms);
  // For a first call with a small ε and no ρ: comes down to ε from the size of the clouds.
  bool Anneal(const PointSet& source, const TransportTerms& terms);

  // For each source point, the mean place to which it sends mass, weighted by that mass.
  PointSet Barycentres() const;
  // The target point to which this source point sends the most.
  int LikeliestTarget(int row) const;
  // What each target point gets from these source points, or from all.
  AlignedVector<float> Received(int first_row, int end_row) const;
  AlignedVector<float> Received() const { return Received(0, source_size_); }

  // P(i, j) = row scale · kernel entry · column scale.
  struct Side {
    AlignedVector<float> scales, log_scales;
    AlignedVector<float> offsets;         // A step sets log scale to offset − κ · log(sum).
    AlignedVector<float> sums;            // Of the kernel, times the other side's scales.
    AlignedVector<float> least_log_sums;  // Stand in for entries that the kernel leaves out.
  };
  struct Kernel {
    std::vector<int> row_starts;  // Into the blocks.
    std::vector<int> columns;     // The first of each block.
    AlignedVector<float> entries;
  };

 private:
  void Absorb(const PointSet& source, const TransportTerms& terms, float kappa);

  const PointSet& target_;
  AlignedVector<float> log_weights_;
  AlignedVector<float> potentials_;  // Of the target's points, as the kernel holds them.
  float epsilon_ = 0;                // The kernel's.
  int source_size_ = 0;
  Kernel kernel_;
  Side rows_, columns_;
};

}  // namespace thaw
