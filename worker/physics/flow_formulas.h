#pragma once

// Horn and Schunck's optical flow (1981), pixel by pixel. Arrays are flat, with `pitch` pixels in a
// row and a row of zeros before and after; a row's last pixel neighbours the next row's first.

#include <cmath>

#include "worker/physics/host_device.h"

namespace thaw {

// The brightness's derivatives, over √(smoothness + |gradient|²).
struct FlowConstraint {
  THAW_HOST_DEVICE FlowConstraint(const float* before, const float* after, int i, int pitch,
                                  float smoothness) {
    x = (before[i + 1] - before[i - 1] + after[i + 1] - after[i - 1]) / 4;
    y = (before[i + pitch] - before[i - pitch] + after[i + pitch] - after[i - pitch]) / 4;
    const float factor = 1 / std::sqrt(smoothness + x * x + y * y);
    x *= factor;
    y *= factor;
    t = (after[i] - before[i]) * factor;
  }

  float x, y, t;
};

// Step k, from 0, takes this share of a Jacobi step, and the rest of the iterate before last. The
// error is then a Gegenbauer polynomial in Jacobi's matrix, and k steps spread the flow as far as
// k (k + 4) / 5 plain ones.
THAW_HOST_DEVICE inline float FlowStepShare(int k) { return (2.0F * k + 4) / (k + 4.0F); }

// Turns the iterate before last, in `next_u` and `next_v`, into the next.
THAW_HOST_DEVICE inline void StepFlow(const float* u, const float* v, float x, float y, float t,
                                      float share, int i, int pitch, float* next_u, float* next_v) {
  const float mean_u = (u[i - 1] + u[i + 1] + u[i - pitch] + u[i + pitch]) / 4;
  const float mean_v = (v[i - 1] + v[i + 1] + v[i - pitch] + v[i + pitch]) / 4;
  const float misfit = x * mean_u + y * mean_v + t;
  next_u[i] += share * (mean_u - x * misfit - next_u[i]);
  next_v[i] += share * (mean_v - y * misfit - next_v[i]);
}

}  // namespace thaw
