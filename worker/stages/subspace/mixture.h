#pragma once

// The distribution of the true coordinates, as a mixture of Gaussians fitted through each
// particle's own error. Real landscapes have wells and curved valleys, and knowing them places a
// noisy particle much better than one Gaussian does.

#include <span>
#include <vector>

namespace thaw::subspace {

inline constexpr int kMixtureDimensions = 4;  // At most.

// exp(pull · z − z · precision · z / 2).
struct Quadratic {
  double precision[kMixtureDimensions][kMixtureDimensions] = {};
  double pull[kMixtureDimensions] = {};
};

struct Gaussian {
  double mean[kMixtureDimensions] = {};
  double covariance[kMixtureDimensions][kMixtureDimensions] = {};
};

class Mixture {
 public:
  // Of coordinates with zero mean and unit variance. The Bayesian information criterion chooses
  // the number of Gaussians.
  static Mixture Fit(std::span<const Quadratic> likelihoods, int dimensions);

  int size() const { return parts_.size(); }

  // The mean and covariance of a particle's posterior.
  Gaussian Posterior(const Quadratic& likelihood) const;

 private:
  static constexpr int kMostParts = 16;

  struct Part {
    double weight = 1;
    Gaussian shape;
    Quadratic form;
    double log_factor = 0;  // The weighted density is exp(log_factor) times the form.
  };
  struct Posteriors;

  void Prepare();
  void Split();
  // One step of expectation-maximisation. Returns the log likelihood before it.
  double Improve(std::span<const Quadratic> likelihoods);

  int dimensions_ = 0;
  std::vector<Part> parts_;
};

}  // namespace thaw::subspace
