#pragma once

// All that is found from the coordinates alone.

#include <string>
#include <vector>

#include "worker/stages/landscape/density.h"

namespace thaw::landscape {

struct Spot {
  std::vector<float> point;  // In the coordinates.
  Place place{};             // On the grid.
  double energy_kt = 0;      // Above the densest cell,
  double raw_energy_kt = 0;  // and the same without deconvolution.
  double neighbour_distance2 = 0;
  int volume = -1;  // Among the survey's volume points.
};
THAW_FIELDS(Spot, point, place, energy, raw_energy, neighbour_distance2, volume)

// A cluster's centre, or a peak of the density.
struct Landmark {
  std::string name;   // Such as "centre_03" or "peak_1".
  std::string label;  // Such as "3" or "P1".
  double share = 0;   // Of the kept particles.
  Spot spot;
};
THAW_FIELDS(Landmark, name, label, share, spot)

struct Barrier {
  double forward_kt = 0, backward_kt = 0;
};

struct Path {
  // The greatest rise in each direction from a minimum to a later maximum.
  Barrier BarrierOf(double Spot::* energy) const;

  std::string name;
  std::vector<Spot> frames;
  double cost = 0;  // ∫ ds / ρ, with ρ = 1 in the densest cell.
  double representativity = 0;
  double middle_representativity = 0;
  bool representative = true;
};
THAW_FIELDS(Path, name, frames, cost, representativity, middle, representative)

struct Survey {
  int input_rows = 0;
  int usable_rows = 0;
  int kept_rows = 0;
  std::string errors_from;
  std::vector<std::string> warnings;
  std::vector<double> labels;    // By input row: its centre from 1, or NaN.
  std::vector<double> inertias;  // As in Clustering.
  int centres = 0;               // They are the first landmarks.
  std::vector<Landmark> landmarks;
  Density density;
  std::vector<Path> paths;
  std::vector<std::vector<float>> volume_points;  // Distinct.
};
THAW_FIELDS(Survey, input_rows, usable_rows, kept_rows, errors_from, warnings, labels, inertias,
            centres, landmarks, density, paths, volume_points)

// `proceed` is as for Deconvolve.
absl::StatusOr<Survey> SurveyOf(const Embedding& embedding, const LandscapeOptions& options,
                                absl::FunctionRef<bool(double)> proceed);

}  // namespace thaw::landscape
