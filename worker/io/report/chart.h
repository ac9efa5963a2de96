#pragma once

// The usual charts, as Vega specifications in one style.

#include <string>
#include <vector>

#include "worker/io/report/report.h"

namespace thaw::report {

enum class Mark {
  kLine,       // Through (x, y).
  kThinLine,   // The same, for dense traces.
  kDashed,     // The same, for a reference or a limit.
  kPoints,     // At (x, y).
  kBars,       // From zero to y, centred on evenly spaced x.
  kBand,       // Shaded between y and z.
  kIntervals,  // A stroke from y to z at each x.
  kCells,      // A heat map: z at the centres (x, y) of an even grid.
};

// A point with a value that is not finite is left out.
struct Layer {
  Mark mark = Mark::kLine;
  std::string label;  // In the legend, unless empty. For kCells, the title of the colour bar.
  std::vector<double> x, y, z;
  int colour = 0;  // Index into the palette, which has eight; negative is grey.
};

struct Axis {
  std::string title;  // With the unit.
  bool logarithmic = false;
  bool from_zero = false;
  bool whole_numbers = false;
};

// Two half-width charts fill a line.
inline constexpr int kFullWidthPixels = 960;
inline constexpr int kHalfWidthPixels = 468;

struct Chart {
  Axis x, y;
  std::vector<Layer> layers;  // Later ones are drawn on top.
  int width_pixels = kHalfWidthPixels;
  int height_pixels = 280;
};

Figure Draw(std::string name, std::string caption, const Chart& chart);

}  // namespace thaw::report
