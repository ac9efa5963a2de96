#pragma once

// Central slices of a FourierGrid, cut as they are needed. Every frequency must lie at least one
// voxel inside the grid's radius.

#include <span>

#include "worker/compute/lanes.h"

namespace thaw::cpu {

// Adds the chunks [first_chunk, end_chunk) to the batch's norms and correlations.
void AddCorrelations(const FourierGrid& grid, const Frequencies& frequencies,
                     const FilteredImage& image, int first_chunk, int end_chunk, PoseBatch& batch);

// Writes the slice's values at the frequencies of one chunk.
void CutSlice(const FourierGrid& grid, const Frequencies& frequencies, int chunk,
              const Rotation& rotation, std::span<Lanes, kChunk> real,
              std::span<Lanes, kChunk> imaginary);

}  // namespace thaw::cpu
