#pragma once

// What a device is given to search with.

#include <complex>
#include <span>
#include <vector>

#include "worker/compute/search/space.h"

namespace thaw::search {

// See MatchedFilter, which makes these. An image is filtered in a box whose pixels are no finer
// than the band needs, and then cropped to a disc in a padded box with the same pixels.
struct FilterTables {
  struct Point {
    int x, y;  // In cycles per box.
    float kx, ky;
    float inverse_noise;
  };
  // A pixel of the padded box: where it comes from in the first, and its weight.
  struct Tap {
    int from, to;
    float weight;
  };

  int image_size = 0;
  double pixel_angstrom = 0;
  int box_size = 0;
  int padded_size = 0;
  std::vector<Point> points;  // One of each pair ±k, the origin first.
  std::vector<Tap> image_window;
  std::vector<Tap> lag_window;
  KnotLayout knots;
  // Whether an image is scaled by its whole variance, and not by its outer frequencies'.
  bool by_variance = false;
};

// How many points of the whole plane one in column x of a half spectrum stands for.
THAW_HOST_DEVICE inline int TimesInPlane(int x, int size) {
  return x == 0 || 2 * x == size ? 1 : 2;
}

// Every view of one low-resolution template, as angular harmonics; see BuildHarmonicBank. Its
// correlation at in-plane angle ψ is Re Σ template · image · e^{inψ}, over the complex
// coefficients. Here the lanes are sixteen views.
struct HarmonicBank {
  int coefficient_count() const { return harmonic_end.back(); }
  int view_blocks() const { return log_weight.size(); }
  int rings() const { return ring_of_point.back() + 1; }

  // The coefficients of harmonic n end at harmonic_end[n]. The count of harmonics is even.
  std::vector<int> harmonic_end;
  // In-plane angles are (j + ½) · 2π / turns, with `turns` a multiple of four.
  int turns = 0;
  std::vector<float> waves;           // [j < turns/4][n][cos, −sin]
  AlignedVector<Lanes> coefficients;  // [view block][coefficient][real, imaginary]
  AlignedVector<Lanes> ring_power;    // [view block][ring]
  AlignedVector<Lanes> log_weight;    // [view block]: prior of one cell; −∞ where there is no view.

  // These give an image's coefficients, for each shift.
  std::vector<int> ring_of_point;
  std::vector<std::complex<float>> ramps;  // [shift][point]
  std::vector<float> projection;           // [point][real, imaginary][coefficient][real, imaginary]
  std::vector<float> shift_log_weight;
};

struct Plan {
  Tables<Owned> tables;
  FilterTables filter;
  int contrast_sign = 1;
  std::vector<std::span<const FourierGrid>> grids;  // Per block.
  std::vector<HarmonicBank> banks;                  // Of each group's mean; none if local.
  double cache_bytes = 0;                           // That slices of the ladder may be kept in.
};

}  // namespace thaw::search
