#pragma once

// Volumes along one path that can serve as the nodes of `thaw free-energy`.
//
// Weighted reconstructions will not do: each has its own noise and resolution, and particles are
// drawn to whichever is sharpest. These come from the model of `thaw subspace` instead, the mean
// plus the coordinates times the eigenvolumes, so all are made from all the particles. The path is
// also drawn out at both ends, since a well at the end of a profile has no far side.

#include <string>
#include <vector>

#include "worker/stages/landscape/survey.h"
#include "worker/stages/stage.h"

namespace thaw::landscape {

// Evenly spaced along the longest representative path and beyond it. None if there is no path.
std::vector<std::vector<float>> NodePoints(const Survey& survey, int count);

// Asks for the eigenvolumes, if the coordinates are those of `thaw subspace`.
absl::Status RequireModel(const std::string& coordinates, const Embedding& embedding,
                          TaskContext& context);

// nodes/NN.mrc and nodes.csv, or nothing if there is no model.
absl::Status WriteNodes(const std::string& coordinates, const Survey& survey, int count,
                        TaskContext& context);

}  // namespace thaw::landscape
