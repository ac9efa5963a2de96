#pragma once

#include <span>
#include <vector>

namespace thaw::sampling {

// The natural cubic spline through two or more evenly spaced values, at `subdivisions` points per
// interval and at the last knot.
std::vector<double> Spline(std::span<const double> knots, int subdivisions);

}  // namespace thaw::sampling
