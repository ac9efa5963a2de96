#pragma once

// The usual charts, as Vega specifications in one style.

#include <array>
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
  kLabels,     // Each of `texts`, just above its (x, y).
};

// A point with a value that is not finite is left out.
struct Layer {
  Mark mark = Mark::kLine;
  std::string label;  // In the legend, unless empty. For kCells, the title of the colour bar.
  std::vector<double> x, y, z;
  int colour = 0;  // Index into the palette, which has eight; negative is grey.
  std::vector<std::string> texts;
};

struct Axis {
  std::string title;  // With the unit.
  bool logarithmic = false;
  bool from_zero = false;
  bool whole_numbers = false;
  std::vector<std::string> names;  // If there are any, they label 0, 1, 2, … in place of numbers.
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

// Red, green and blue from 0 to 1, for a picture that goes with a chart.
std::array<float, 3> PaletteColour(int index);

Figure Draw(std::string name, std::string caption, const Chart& chart);

}  // namespace thaw::report
