#pragma once

// One particle's contrast and coordinates, given its products (compute/basis_slicer.h).

#include <span>

#include "worker/compute/basis_slicer.h"

namespace thaw::subspace {

// Of (a, u) in model.h. The prior of u is taken as N(0, scale² · I), where scale² is an estimate
// of a², which makes the posterior Gaussian.
struct Posterior {
  static constexpr int kMost = BasisGrid::kMostColumns;

  // The first round judges the scale by the mean alone, and each further one by the last result.
  Posterior(std::span<const float> products, int columns, double contrast_variance, int rounds);

  double SecondMoment(int i, int j) const { return mean[i] * mean[j] + covariance[i][j]; }

  double scale = 1;
  double mean[kMost];
  double covariance[kMost][kMost];
};

}  // namespace thaw::subspace
