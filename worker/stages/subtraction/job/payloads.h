#pragma once

// What the tasks of `thaw subtract` pass to one another.

#include <string>
#include <vector>

#include "worker/io/report/report.h"
#include "worker/stages/micrographs/intake.h"
#include "worker/stages/subtraction/training.h"

namespace thaw::subtraction {

THAW_FIELDS(Matrix, rows, columns, values)
THAW_FIELDS(VesicleModel, spherical, before_ctf, bright, vesicles, mean, bulge_scales, radial,
            angular, cores)
THAW_FIELDS(Lesson::Example, vesicle, spectrum, strength)
THAW_FIELDS(Lesson, mean, exemplary, bright, gram, examples)
THAW_FIELDS(Training, model, gains)

// One micrograph's task.
struct Item {
  int index = 0;  // Among the entries.
  micrographs::Entry entry;
  std::vector<Vesicle> listed;
  bool pictured = false;
};
THAW_FIELDS(Item, index, entry, listed, pictured)

// In rising order of precedence.
enum class Standing { kWhole, kEdge, kOverlapping, kNested, kDoubtful };
inline constexpr const char* kStandingNames[] = {"whole", "edge", "overlapping", "nested",
                                                 "doubtful"};

struct Found {
  Vesicle vesicle;
  float contrast = 0;  // The depth of the wall, in standard deviations of the micrograph.
  Standing standing = Standing::kWhole;
};

// Before, model and after.
struct Triptych {
  std::vector<std::string> pngs;
  std::string caption;
};
THAW_FIELDS(Triptych, pngs, caption)

struct Outcome {
  int index = 0;
  std::string fault;
  std::vector<Found> vesicles;
  std::vector<Triptych> pictures;  // The whole micrograph, then close-ups.
};
THAW_FIELDS(Outcome, index, fault, vesicles, pictures)

}  // namespace thaw::subtraction
