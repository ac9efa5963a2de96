#pragma once

#include <span>

#include "worker/io/structure.h"
#include "worker/io/trajectory.h"

namespace thaw::models {

// Undoes a simulation's wrapping, without knowing the bonds. Atoms that follow one another closely
// form a piece, which is made continuous. Large pieces are joined where they touch, and small ones,
// such as lipids, go to their image nearest to the middle. Does nothing without a cell.
void MakeWhole(const io::Cell& cell_angstrom, std::span<io::Atom> atoms);

}  // namespace thaw::models
