#pragma once

#include <algorithm>
#include <cmath>

#include "worker/physics/host_device.h"

namespace thaw {

// log(exp(a) + exp(b)), also for infinite terms.
template <class Real>
THAW_HOST_DEVICE Real LogAddExp(Real a, Real b) {
  const Real larger = std::max(a, b);
  return std::isinf(larger) ? larger : larger + std::log1p(std::exp(-std::abs(a - b)));
}

}  // namespace thaw
