#include "worker/stages/sampling/spline.h"

#include <cmath>

namespace thaw::sampling {

std::vector<double> Spline(std::span<const double> knots, int subdivisions) {
  // With b a sixth of the second derivative, b[i−1] + 4 b[i] + b[i+1] is the second difference.
  const int last = knots.size() - 1;
  std::vector<double> bend(knots.size());
  std::vector<double> ratio(knots.size());
  for (int i = 1; i < last; ++i) {
    ratio[i] = 1 / (4 - ratio[i - 1]);
    bend[i] = (knots[i - 1] - 2 * knots[i] + knots[i + 1] - bend[i - 1]) * ratio[i];
  }
  for (int i = last - 1; i > 0; --i) bend[i] -= ratio[i] * bend[i + 1];

  std::vector<double> curve;
  for (int i = 0; i < last; ++i) {
    for (int part = 0; part < subdivisions; ++part) {
      const double t = 1.0 * part / subdivisions;
      curve.push_back(std::lerp(knots[i], knots[i + 1], t) -
                      t * (1 - t) * ((2 - t) * bend[i] + (1 + t) * bend[i + 1]));
    }
  }
  curve.push_back(knots[last]);
  return curve;
}

}  // namespace thaw::sampling
