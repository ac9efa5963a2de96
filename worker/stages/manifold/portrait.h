#pragma once

// What one projection direction shows: its particles' embedding, and a movie along each coordinate.

#include <cstdint>
#include <string>
#include <vector>

#include "worker/stages/manifold/motion.h"
#include "worker/stages/pack.h"

namespace thaw::manifold {

struct Movie {
  std::vector<Arrow> flow;
  // The regression of the images on the coordinate, which keeps the motion's size and sense. The
  // published preset has none.
  std::vector<float> change;
  // Of each embedded particle, mostly from −1 to 1, or NaN. Reversing the movie negates them.
  std::vector<float> places;
  // For each other movie, the share of its variance that no cubic in these places explains.
  std::vector<float> novelties;
  float strength = 1;  // The eigenvalue, over that of the noise.
  bool usable = true;
};
THAW_FIELDS(Movie, flow, change, places, novelties, strength, usable)

struct Portrait {
  Rotation frame;
  int size = 0;               // Of its images, in pixels.
  int particles = 0;          // In its cell.
  std::vector<int64_t> rows;  // Those that were embedded.
  std::vector<Movie> movies;  // None if too few could be.
  std::string animation;      // A PNG of the movies side by side.
};
THAW_FIELDS(Portrait, frame, size, particles, rows, movies, animation)

}  // namespace thaw::manifold
