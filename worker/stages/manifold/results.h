#pragma once

// The files and the report of `thaw manifold`.

#include <string>
#include <vector>

#include "worker/io/report/report.h"
#include "worker/stages/manifold/occupancy.h"
#include "worker/stages/manifold/propagation.h"
#include "worker/stages/stage.h"

namespace thaw::manifold {

struct DirectionFacts {
  double rot_degrees = 0, tilt_degrees = 0;
  int particles = 0, embedded = 0;
  std::vector<float> strengths;  // Of its movies.
  std::string animation;         // Only for those that the report shows.
};
THAW_FIELDS(DirectionFacts, rot, tilt, particles, embedded, strengths, animation)

struct Propagated {
  std::vector<DirectionFacts> directions;
  int thin_directions = 0;
  double width_degrees = 0, resolution_angstrom = 0;
  std::vector<Labelling> labellings;  // Also that of a second coordinate that was dropped.
  std::vector<Trial> trials;
};
THAW_FIELDS(Propagated, directions, thin, width, resolution, labellings, trials)

struct Findings {
  int Seeing(int coordinate) const;
  // Of the trials: the mean and the standard deviation.
  std::array<double, 2> Stability(int coordinate) const;
  std::array<double, 2> Nrmse() const;

  Propagated propagated;
  bool published = false;
  int dimensions = 0;  // 0 if no motion was found.
  int64_t particles = 0, placed = 0, misfits = 0;
  std::array<double, 2> correlations{}, signals{};  // As in Model.
  Occupancy occupancy;
};
THAW_FIELDS(Findings, propagated, published, dimensions, particles, placed, misfits, correlations,
            signals, occupancy)

struct NodeVolume {
  std::string file;
  double resolution_angstrom = 0;
  report::Gallery::Item slices;
};

// The standard errors that a central 90% interval spans on each side.
inline constexpr double kIntervalInErrors = 1.645;

// Writes the movies and each particle's place in them, and notes the rest.
std::vector<DirectionFacts> WriteDirections(std::span<const Portrait> portraits,
                                            const Labelling& first, int64_t rows,
                                            TaskContext& context);

// The arrays with a row for each particle.
void WritePlacements(std::span<const Placement> placements, int dimensions, bool published,
                     TaskContext& context);

void WriteFindings(const Findings& findings, std::span<const NodeVolume> volumes,
                   const std::string& table, TaskContext& context);

std::vector<report::Section> ReportSections(const Findings& findings,
                                            std::span<const NodeVolume> volumes);

}  // namespace thaw::manifold
