#pragma once

// The log-likelihood of mixture weights w, and its gradient:
//
//   f(w) = Σ_i log Σ_m L_im w_m,    w_m ∂f/∂w_m = Σ_i L_im w_m / Σ_k L_ik w_k
//
// The second is the number of observations that component m is expected to explain. One pass over
// a single-precision copy of L gives both. Rounding errors in f are independent between rows, about
// 1e-7 √rows in all.

#include <cstdint>
#include <span>
#include <vector>

namespace thaw {

// Thread-safe, and a result depends on the arguments alone.
class Mixture {
 public:
  // A likelihood below this share of its row's largest counts as zero. With weights no smaller, no
  // product leaves the range of normal floats.
  static constexpr float kFloor = 0x1p-60F;

  // Rows that are scored together. They hold only the columns [begin, end); the rest are zero.
  struct Tile {
    int64_t offset;  // Of its first column, which lies at consecutive addresses like the others.
    int begin, end;
    int rows;
  };

  // `logs` holds log L by rows. Each row has a finite maximum, which is subtracted, and no NaN.
  Mixture(std::span<const double> logs, int components);

  int64_t observations() const { return observations_; }
  int components() const { return components_; }

  // Returns f. Weights lie in [kFloor, 1]. Sets the expected `counts`, unless that is empty.
  double Evaluate(std::span<const float> weights, std::span<double> counts) const;

 private:
  struct alignas(64) CacheLine {
    float values[16];
  };

  int64_t observations_;
  int components_;
  std::vector<Tile> tiles_;
  std::vector<CacheLine> likelihoods_;
};

}  // namespace thaw
