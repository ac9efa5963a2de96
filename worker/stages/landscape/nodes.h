#pragma once

// Volumes along one path that can serve as the nodes of `thaw free-energy`.
//
// Weighted reconstructions will not do: each has its own noise and resolution, and particles are
// drawn to whichever is sharpest. These come from the model of `thaw subspace` instead, the mean
// plus the coordinates times the eigenvolumes, so all are made from all the particles.
//
// Nor will the path itself: a node at a kink is nearer to the particles than its neighbours, and
// becomes a well. The path only starts a smooth curve, which is fitted to the particles through
// their errors (a principal curve, by expectation-maximisation) and runs on beyond the last of
// them.

#include <string>
#include <vector>

#include "worker/stages/landscape/survey.h"
#include "worker/stages/stage.h"

namespace thaw::landscape {

// Asks for the eigenvolumes, if the coordinates are those of `thaw subspace`.
absl::Status RequireModel(const std::string& coordinates, const Embedding& embedding,
                          TaskContext& context);

// nodes/NN.mrc and nodes.csv, or nothing if there is no model.
absl::Status WriteNodes(const std::string& coordinates, const Survey& survey,
                        const Embedding& embedding, int count, TaskContext& context);

}  // namespace thaw::landscape
