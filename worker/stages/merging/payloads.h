#pragma once

// What the tasks of `thaw merge` pass to one another.

#include <span>
#include <string>
#include <vector>

#include "worker/stages/merging/alignment.h"
#include "worker/stages/micrographs/intake.h"

namespace thaw::merging {

// A run of frames in one file. The entry's CTF and dose are those of the run.
struct Source {
  micrographs::Entry entry;
  int first_frame = 0, frames = 0;
};
THAW_FIELDS(Source, entry, first_frame, frames)

// One field of view.
struct Item {
  int index = 0;
  std::vector<Source> sources;  // One, or the two of a focal pair.
  bool pictured = false;
};
THAW_FIELDS(Item, index, sources, pictured)

struct Outcome {
  int index = 0;
  micrographs::Entry entry;  // The merged micrograph's, or with a fault.
  std::vector<std::vector<Placement>> placements;
  std::vector<std::string> pngs;
};
THAW_FIELDS(Outcome, index, entry, placements, pngs)

// Writes alignments.csv, report.html, the job's section of summary.json and its headline.
void Publish(std::span<const micrographs::Entry> entries, std::span<const Outcome> outcomes,
             TaskContext& context);

}  // namespace thaw::merging
