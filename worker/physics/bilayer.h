#pragma once

#include <cmath>

namespace thaw {

// A fit to the Sigworth laboratory's bilayer: volts above ice, at z Å from the middle.
inline float BilayerVolts(float z) {
  return 0.98F * (std::erf((27.2F - z) / 6.2F) + std::erf((27.2F + z) / 6.2F)) -
         0.84F * std::exp(-z * z / (2 * 6.2F * 6.2F));
}

// The mean within a protein, likewise.
inline constexpr float kProteinVolts = 3;

}  // namespace thaw
