#pragma once

#include <span>
#include <vector>

namespace thaw::models {

// Given each model as a point, an order that joins them by plainly shorter steps than the given
// one does. Empty if there is none.
std::vector<int> LikelierOrder(std::span<const std::vector<float>> points);

}  // namespace thaw::models
