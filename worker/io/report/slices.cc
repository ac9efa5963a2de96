#include "worker/io/report/slices.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "proto/status_macros.h"

namespace thaw::report {

absl::StatusOr<Gallery::Item> Slices(const Volume& map, std::string caption, Shades shades) {
  const int64_t n = map.size;
  std::array<std::vector<double>, 3> power;  // Of each plane across z, y and x.
  power.fill(std::vector<double>(n));
  for (int64_t row = 0; row < n * n; ++row) {
    double sum = 0;
    for (int x = 0; x < n; ++x) {
      const double square = std::pow(map.values[row * n + x], 2);
      power[2][x] += square;
      sum += square;
    }
    power[0][row / n] += sum;
    power[1][row % n] += sum;
  }

  const std::array<std::array<int64_t, 3>, 3> steps = {
      {{n * n, n, 1}, {n, n * n, 1}, {1, n * n, n}}};
  std::vector<float> pixels;
  pixels.reserve(3 * n * n);
  for (int axis = 0; axis < 3; ++axis) {
    const auto [across, up, right] = steps[axis];
    const int64_t plane = std::ranges::max_element(power[axis]) - power[axis].begin();
    for (int64_t i = 0; i < n * n; ++i) {
      pixels.push_back(map.values[plane * across + (n - 1 - i / n) * up + i % n * right]);
    }
  }
  auto [black, white] = std::ranges::minmax(pixels);
  if (shades == Shades::kSigned) {
    white = std::max(white, -black);
    black = -white;
  }
  Gallery::Item item{.caption = std::move(caption)};
  for (int axis = 0; axis < 3; ++axis) {
    THAW_ASSIGN_OR_RETURN(item.pngs.emplace_back(),
                          GreyPng(std::span(pixels).subspan(axis * n * n, n * n), n, black, white));
  }
  return item;
}

}  // namespace thaw::report
