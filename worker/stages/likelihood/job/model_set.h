#pragma once

// From the files that --models names to densities in one frame and on one scale.

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/stages/inputs.h"
#include "worker/stages/likelihood/job/model_frame.h"
#include "worker/stages/likelihood/problem.h"

namespace thaw::likelihood {

enum class ModelKind { kMap, kAtoms, kResidues, kBeads };

// Such as "maps", for the report.
const char* Describe(ModelKind kind);

struct ModelEntry {
  std::string name;  // The file's, with "#3" for the third model of several.
  std::string file;
  int index_in_file = 0;
  int count_in_file = 1;
  double factor = 1;          // Onto the common scale.
  double voxel_angstrom = 0;  // Of a map.
  Placement placement;        // Of coordinates.
};

// All that was decided from seeing the models together.
struct ModelSet {
  ModelKind kind = ModelKind::kMap;
  bool with_hydrogens = true;
  std::vector<ModelEntry> entries;
};

// Reads and checks every file, a few at a time. Appends to `notes` what the user should know.
absl::StatusOr<ModelSet> SurveyModels(const Inputs& inputs, const std::vector<std::string>& files,
                                      const Settings& settings, bool as_residues,
                                      std::vector<std::string>& notes);

// The result keeps copies of its arguments.
Models OpenModels(const Inputs& inputs, const ModelSet& set, const Settings& settings);

absl::StatusOr<int> CountModels(const Inputs& inputs, const std::string& file);

}  // namespace thaw::likelihood
