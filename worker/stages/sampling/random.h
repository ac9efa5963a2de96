#pragma once

#include <cstdint>
#include <random>

namespace thaw::sampling {

// One chain's random numbers, which depend on the seed and the chain's index alone.
class Random {
 public:
  Random(uint64_t seed, int chain) {
    std::seed_seq sequence{static_cast<uint32_t>(seed), static_cast<uint32_t>(seed >> 32),
                           static_cast<uint32_t>(chain)};
    engine_.seed(sequence);
  }

  double Normal() { return normal_(engine_); }
  double Uniform(double low = 0, double high = 1) {
    return std::uniform_real_distribution<double>(low, high)(engine_);
  }
  int Index(int count) { return std::uniform_int_distribution<int>(0, count - 1)(engine_); }

 private:
  std::mt19937_64 engine_;
  std::normal_distribution<double> normal_;
};

}  // namespace thaw::sampling
