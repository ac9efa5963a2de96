#pragma once

// What the tasks of `thaw extract` pass to one another.

#include <cstdint>
#include <string>
#include <vector>

#include "worker/io/micrograph_table.h"
#include "worker/stages/alignment/sites.h"
#include "worker/stages/micrographs/intake.h"
#include "worker/stages/subtraction/vesicle.h"

namespace thaw::extract {

inline constexpr char kStackFolder[] = "particles";
inline constexpr char kTwinFolder[] = "unsubtracted";

inline std::string StackName(const char* folder, const micrographs::Entry& entry) {
  return absl::StrCat(folder, "/", entry.stem, ".mrcs");
}

struct Plan {
  int box_pixels = 0;     // In the micrographs.
  int stored_pixels = 0;  // In the stacks.
  int sign = -1;          // Of protein in the micrographs.
  bool has_twins = false, has_vesicles = false;
};
THAW_FIELDS(Plan, box, stored, sign, has_twins, has_vesicles)

// One micrograph's work.
struct Item {
  int index = 0;
  micrographs::Entry original;
  micrographs::Entry subtracted;  // If the plan has twins.
  std::vector<subtraction::Vesicle> vesicles;
  std::vector<io::Pick> picks;  // If the user gave any.
  bool pictured = false;
};
THAW_FIELDS(Item, index, original, subtracted, vesicles, picks, pictured)

struct Found {
  io::Pick place;       // The pixel at the centre of its box.
  double score = 0;     // In deviations of the noise, if thaw picked it.
  int64_t vesicle = 0;  // Among its micrograph's, from 1; 0 if none.
  alignment::Site site;
};

struct Outcome {
  int index = 0;
  std::string fault;
  std::vector<Found> particles;
  // PNG files, if pictured.
  std::string overview;
  std::vector<std::string> examples, twin_examples;
};
THAW_FIELDS(Outcome, index, fault, particles, overview, examples, twin_examples)

}  // namespace thaw::extract
