#pragma once

// One particle against the shared model, from its products with the maps (compute/basis_slicer.h).

#include <span>
#include <vector>

#include "worker/stages/manifold/model.h"

namespace thaw::manifold {

// Where the propagation put a particle, as a Gaussian in t.
struct Seed {
  bool embedded() const { return variances[0] > 0; }

  std::array<float, 2> place{}, variances{};
};

struct Placement {
  // Posterior means, and estimates that no prior has drawn in. NaN for a blank image.
  std::array<float, 2> best{NAN, NAN}, unbiased{NAN, NAN};
  std::array<float, 4> precision{};  // Of the second.
  // Its squared error if it lay where particles usually do. Choosing by this favours no state.
  float usual_variance = 0;
  float contrast = NAN;
  float fit = 0;     // The chance that it is no junk.
  int32_t mate = 0;  // In the relaxed group.
};

// Thread-safe.
class Judge {
 public:
  // Given that the particle is no junk.
  struct Posterior {
    std::vector<float> shares;                         // By node, summing to 1.
    std::vector<float> contrasts, contrast_variances;  // By node.
    int mode = 0;
    double log_evidence = 0;
    // At the mode and with no prior: the contrast, and the power of the image's model.
    double free_contrast = 0, power = 0;
  };

  // Takes all but the maps.
  explicit Judge(const Model& model);

  // With a seed, that is the prior.
  void Weigh(const float* products, const Seed* seed, Posterior& posterior) const;

  // E[a² φ φᵀ] and E[a φ], in the layout of the products.
  void Moments(const Posterior& posterior, float* moments) const;

  // `misfit` is as in Population.
  double ChanceOfFit(const Posterior& posterior, double misfit) const;

  Placement Place(const float* products, const Posterior& posterior) const;

 private:
  double Form(const Features& a, const float* products, const Features& b) const;

  Lattice lattice_;
  Population population_;
  std::vector<Point> points_;
  std::vector<float> log_prior_;
  // The pairs j ≤ k, with those of j = 0 first, and tables of φⱼ φₖ by pair and by node. φ₀ is 1.
  std::vector<std::array<int, 2>> pairs_;
  std::vector<float> by_pair_, by_node_;
  std::vector<Matrix> usual_slopes_;  // By axis, the prior's mean of ∂φ ∂φᵀ.
};

}  // namespace thaw::manifold
