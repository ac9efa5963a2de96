#pragma once

// The models, measured and then transformed for projection.

#include <cmath>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/compute/search/space.h"
#include "worker/imaging/projector.h"
#include "worker/stages/likelihood/model_fit.h"
#include "worker/stages/likelihood/problem.h"

namespace thaw::likelihood {

struct Survey {
  Projector::Extent ExtentFor(double band_per_angstrom) const {
    return {radius_angstrom, band_per_angstrom, spare_bytes};
  }

  ModelFit fit;
  // Per model, before and after the fit's move. No radius exceeds half the box.
  std::vector<BodyShape> given_shapes, shapes;
  std::vector<std::shared_ptr<const Volume>> bodies;  // Those that there was room to keep.
  Volume background;                                  // Cut out, or empty.
  // The rest hold for all models.
  double radius_angstrom = 0;  // After centring, too.
  double lever_angstrom = 0;
  double highest_band_per_angstrom = 0;  // That pixels, voxels and memory allow.
  double spare_bytes = 0;
};

// How many threads may each hold a map, and `extra_bytes` beside it.
int ModelThreads(const Settings& settings, double extra_bytes = 0);

// Refuses a model that is empty or larger than the box.
absl::StatusOr<Survey> SurveyModels(const Settings& settings, const Models& models,
                                    const ModelFit& fit = {});

// Scaled, and moved to the nearest voxel, but not filtered.
absl::StatusOr<std::shared_ptr<const Volume>> LoadBody(const Models& models, const Survey& survey,
                                                       int model);

// Calls visit(index, radius) for each point of what Transform gives for a cube of this radius.
template <class Visit>
void ForEachPoint(int radius, const Visit& visit) {
  size_t index = 0;
  for (int z = -radius; z <= radius; ++z) {
    for (int y = -radius; y <= radius; ++y) {
      for (int x = 0; x <= radius; ++x)
        visit(index++, std::sqrt(static_cast<float>(x * x + y * y + z * z)));
    }
  }
}

// The radial filter that the fit puts on a body.
class BodyFilter {
 public:
  BodyFilter(const ModelFit& fit, const Volume& body);

  bool changes_nothing() const { return gain_.empty() && fit_.solvent == 0; }
  double operator()(double k_per_angstrom) const;

 private:
  const ModelFit& fit_;
  std::vector<double> gain_;
};

// Consecutive models that share a projector. They are moved onto their common centre of mass, so
// that one shift suits them all; the prior on shifts allows for the move.
struct ModelBlock {
  int first_model = 0;
  int model_count = 0;
  search::LaneOffsets offsets;
  Projector projector;
};

// Builds as few blocks as hold the listed models. `first_model` indexes the list. Refuses a model
// that lacks the stated symmetry.
absl::StatusOr<std::vector<ModelBlock>> BuildBlocks(const Settings& settings, const Models& models,
                                                    const Survey& survey,
                                                    std::span<const int> listed,
                                                    double band_per_angstrom);

// Splits the models into consecutive lists whose blocks fit in memory together.
std::vector<std::vector<int>> PlanTiles(const Survey& survey, double band_per_angstrom,
                                        double memory_bytes);

}  // namespace thaw::likelihood
