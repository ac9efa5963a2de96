#pragma once

// From the files that --models names to densities in one frame and on one scale.

#include <cmath>
#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/physics/volume.h"
#include "worker/stages/inputs.h"
#include "worker/stages/models/model_file.h"
#include "worker/stages/models/model_frame.h"
#include "worker/stages/pack.h"

namespace thaw {
class ModelOptions;
}

namespace thaw::models {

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
THAW_FIELDS(ModelEntry, name, file, index, count, factor, voxel, placement)

// All that was decided from seeing the models together.
struct ModelSet {
  ModelKind kind = ModelKind::kMap;
  bool with_hydrogens = true;
  std::vector<ModelEntry> entries;
  double resolution_angstrom = 0;  // To which the density of coordinates is exact.
  std::vector<std::string> notes;  // For TaskContext::Warn.
  AtomReading reading;
  // If the target is a path and the models plainly are not in its order, a message that gives it.
  std::string disorder;
  // The middle of a bilayer that was subtracted from the images, in the files' own frame; or NaN.
  double membrane_z_angstrom = NAN;
};
THAW_FIELDS(ModelSet, kind, with_hydrogens, entries, resolution, notes, reading, disorder,
            membrane_z)

// The images that the models are meant for.
struct Target {
  int box_pixels = 0;
  double pixel_angstrom = 0;
  bool is_symmetric = false;  // Then models must keep their axes.
  bool is_path = false;
};

// Reads and checks every file, a few at a time. For a job's first task.
absl::StatusOr<ModelSet> SurveyModels(const ModelOptions& options, const Inputs& inputs,
                                      const Target& target);

// Gives an entry's density, centred on the origin. Each has its own box and voxel size.
// Thread-safe.
using DensityLoader = std::function<absl::StatusOr<Volume>(int index)>;

// The result keeps copies of its arguments. The task's options must include the ModelOptions.
DensityLoader OpenModels(const Inputs& inputs, const ModelSet& set);

absl::StatusOr<int64_t> CountModels(const ModelOptions& options, const Inputs& inputs);

}  // namespace thaw::models
