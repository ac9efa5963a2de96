#pragma once

// log p(particles | G) = Σ_i log Σ_m L_im p_m up to a constant, where p_m ∝ exp(−G_m), G in kT.
//
// There is also a much cheaper approximation, for proposing moves. About reference populations p⁰,
// a particle's term is log(1 + x) with x = r · (p − p⁰) and r_m = L_im / Σ_k L_ik p⁰_k. Most
// particles are one of many like them, so that x stays within a few per cent over the whole
// posterior. Their terms are replaced by x − x²/2, and those add up to one quadratic form. The rest
// stay exact.

#include <span>
#include <vector>

#include "worker/compute/cpu/mixture.h"

namespace thaw::sampling {

// Thread-safe.
class ProfileLikelihood {
 public:
  // The exact one. `logs` is particles × nodes, as Mixture takes it.
  ProfileLikelihood(std::span<const double> logs, int nodes) : mixture_(logs, nodes) {}

  // An approximation that is close over the range of these populations: draws × nodes.
  static ProfileLikelihood Near(std::span<const double> populations, std::span<const double> logs,
                                int nodes);

  // Also sets the gradient with respect to G, unless that is empty.
  double operator()(std::span<const double> profile, std::span<double> gradient = {}) const;

  // The particles that are scored exactly.
  const Mixture& mixture() const { return mixture_; }

 private:
  Mixture mixture_;
  // Of the quadratic form: p⁰, Σ r and Σ r rᵀ. Empty in the exact likelihood.
  std::vector<double> reference_, slope_, curvature_;
};

}  // namespace thaw::sampling
