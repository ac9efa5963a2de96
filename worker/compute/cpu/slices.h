#pragma once

// Central slices of a FourierGrid, cut as they are needed. Every frequency must lie at least one
// voxel inside the grid's radius.

#include <span>

#include "worker/compute/cpu/schedule.h"
#include "worker/compute/lanes.h"

namespace thaw::cpu {

// Adds one chunk of frequencies to the sums of a schedule, which may not be empty. A chunk is a
// thin ring, so neighbouring views cut the same voxels while they are still in the cache.
void AddCorrelations(const FourierGrid& grid, const Frequencies& frequencies,
                     const FilteredImage& image, const Schedule& schedule, int chunk,
                     search::Frontier& frontier);

ImageSamples SampleImage(const FilteredImage& image, const Frequencies& frequencies);

// Writes the slice's values at the frequencies of one chunk.
void CutSlice(const FourierGrid& grid, const Frequencies& frequencies, int chunk,
              const Rotation& rotation, std::span<Lanes, kChunk> real,
              std::span<Lanes, kChunk> imaginary);

}  // namespace thaw::cpu
