#pragma once

// Particles as samples of central slices.

#include <span>
#include <vector>

#include "absl/status/status.h"
#include "worker/compute/slice_samples.h"
#include "worker/stages/particles/batch.h"

namespace thaw::reconstruct {

struct Slices {
  struct Entry {
    Pose pose;
    int half = 0;
    bool blank = false;
    float noise = 0;  // Its deviation in the stored image.
  };

  int size() const { return entries.size(); }

  std::vector<Entry> entries;
  AlignedVector<SliceSample> samples;  // SliceFrequencies::size() for each entry.
};

// Replaces `slices` by the batch's particles from `begin` to before `end`, on all cores.
absl::Status LoadSlices(const Inputs& inputs, const particles::Batch& batch, int begin, int end,
                        const ImageSampler& sampler, Slices& slices);

}  // namespace thaw::reconstruct
