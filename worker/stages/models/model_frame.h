#pragma once

// Puts coordinate models in one frame, centred on the origin.

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "worker/imaging/model_density.h"

namespace thaw::models {

using Point = std::array<double, 3>;

// Enough of a model to place it, so that hundreds need not be held at once. Lengths are in Å.
struct Outline {
  Point centre{};
  double gyration_radius = 0;
  double outer_radius = 0;
  int64_t count = 0;
  std::vector<Point> landmarks;  // The same few scatterers in any two models of equal count.
};

Outline OutlineOf(const ScattererModel& model);

// r → rotation · (r − centre).
struct Placement {
  Point centre{};
  std::array<Point, 3> rotation{{{1, 0, 0}, {0, 1, 0}, {0, 0, 1}}};

  Point operator()(const Point& r) const;
};

// r → rotation · r + shift.
struct RigidMotion {
  std::array<float, 3> operator()(const std::array<float, 3>& r) const;

  Placement turn;
  Point shift{};
};

// The motion that lays `moving` on `fixed`, by least squares.
RigidMotion Superposition(std::span<const std::array<float, 3>> fixed,
                          std::span<const std::array<float, 3>> moving);

struct Frame {
  std::vector<Placement> placements;
  bool centred_singly = false;
  bool turned = false;
};

// Superposed models move together, by the mean of their centres of mass. Models that plainly are
// not superposed are each centred on their own; if `may_turn`, one that is mostly a turned copy of
// its predecessor is also turned back onto it.
Frame CommonFrame(std::span<const Outline> outlines, bool may_turn, bool known_superposed = false);

}  // namespace thaw::models
