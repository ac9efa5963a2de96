#include "worker/imaging/matched_filter.h"

#include <algorithm>
#include <cmath>

#include "worker/compute/spectrum.h"

namespace thaw {
namespace {

// With the disc padded to this many diameters, cubic interpolation errs by 0.3%.
constexpr double kPadding = 2.1;
// The widths of the windows' edges, in diameters.
constexpr double kImageRollOff = 0.1;
constexpr double kLagRollOff = 0.25;

using Tap = search::FilterTables::Tap;

// `roll_off` is the width of the edge, in diameters.
std::vector<Tap> MakeWindow(const search::FilterTables& tables, double diameter_angstrom,
                            double roll_off) {
  const double pixel_angstrom = tables.image_size * tables.pixel_angstrom / tables.box_size;
  const double diameter = diameter_angstrom / pixel_angstrom;
  const double edge = std::max(roll_off * diameter, 1.0);
  // Dividing by the cubic B-spline's transform lets it interpolate the spectrum.
  const auto spline = [&](int x) {
    const double phase = kPi * x / tables.padded_size;
    return x == 0 ? 1 : std::pow(std::sin(phase) / phase, 4);
  };
  const auto wrap = [](int x, int size) { return (x % size + size) % size; };
  std::vector<Tap> window;
  const int reach = (diameter + edge) / 2;
  for (int y = -reach; y <= reach; ++y) {
    for (int x = -reach; x <= reach; ++x) {
      const double outside = (std::hypot(x, y) - diameter / 2) / edge;
      if (outside >= 0.5) continue;
      const double taper = (1 - std::sin(kPi * std::max(outside, -0.5))) / 2;
      window.push_back(
          {wrap(y, tables.box_size) * tables.box_size + wrap(x, tables.box_size),
           wrap(y, tables.padded_size) * tables.padded_size + wrap(x, tables.padded_size),
           static_cast<float>(taper * pixel_angstrom * pixel_angstrom / (spline(x) * spline(y)))});
    }
  }
  return window;
}

}  // namespace

MatchedFilter::MatchedFilter(int box_pixels, double pixel_angstrom,
                             std::span<const double> noise_spectrum, double disc_diameter_angstrom,
                             double band_per_angstrom)
    : lattice(FrequencyLattice::Hexagonal(disc_diameter_angstrom,
                                          CroppedBand(band_per_angstrom, disc_diameter_angstrom))),
      tables{box_pixels, pixel_angstrom} {
  const double box_angstrom = box_pixels * pixel_angstrom;
  const double sampled_band = lattice.BandOf(lattice.chunks());
  tables.box_size = FastFftSize(2 * (sampled_band + 1.5 / disc_diameter_angstrom) * box_angstrom);
  tables.padded_size =
      FastFftSize(kPadding * tables.box_size * disc_diameter_angstrom / box_angstrom);
  const auto square = FrequencyLattice::Square(box_angstrom, band_per_angstrom);
  for (size_t i = 0; i < square.points.size(); ++i) {
    const auto [x, y] = square.points[i];
    const float noise = InterpolateShells(noise_spectrum, std::hypot(x, y));
    tables.points.push_back({x, y, square.frequencies.x[i], square.frequencies.y[i], 1 / noise});
  }
  tables.image_window = MakeWindow(tables, disc_diameter_angstrom, kImageRollOff);
  // Lags r and r − diameter alias, so each gets half the weight where they are equally likely.
  tables.lag_window = MakeWindow(tables, disc_diameter_angstrom, kLagRollOff);
  const double period_angstrom = box_angstrom / tables.box_size * tables.padded_size;
  tables.knots = {static_cast<float>(period_angstrom),
                  static_cast<int>(sampled_band * period_angstrom + 2.01)};
}

}  // namespace thaw
