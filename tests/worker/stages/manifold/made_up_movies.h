#pragma once

// The paper's synthetic test. A molecule of two domains is seen from directions about one side. In
// movie 1 a domain swings; movie 2 is the same turned by 180°, as if the other did; the rest are
// movie 1 drowned in noise. In every fourth direction, the first two are swapped and reversed.

#include <vector>

#include "worker/stages/manifold/propagation.h"

namespace thaw::manifold {

struct MadeUpMovies {
  Rotation Frame(int direction) const;
  double WidthRadians() const;
  std::vector<float> Frames(int direction, int movie) const;

  // With only the flows.
  Portrait PortraitOf(int direction) const;

  // The state that shows the first motion forward.
  static int TrueState(int direction) { return direction % 4 == 0 ? 3 : 0; }
  static Advice Anchor(int direction) {
    return {.direction = direction, .movie = direction % 4 == 0 ? -2 : 1};
  }

  int directions = 200;
  int movies = 3;
  int size = 40;
  int frames = 21;
  double cap_degrees = 50;
};

}  // namespace thaw::manifold
