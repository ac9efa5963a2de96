#pragma once

// A morph that is as rigid as possible. Interpolating coordinates would shrink whatever turns, so
// this interpolates the vectors between neighbouring residues instead.
//
// 1. Residues that are close in both end states are joined by a spring, which is the stiffer the
//    better their distance is kept.
// 2. Each residue's turn is that which lays its neighbourhood in the one state on that in the
// other.
// 3. At time t, a spring's vector has made that share of its residues' turns, and of what change
//    remains. The residues go where they fit those vectors best, and carry their atoms along.
//
// A rigid domain has one turn throughout, so it stays rigid without being named. Nothing keeps
// atoms apart, and side chains that change their rotamer cut the corner.

#include <span>
#include <vector>

#include "worker/stages/path/shape.h"

namespace thaw::path {

// Passes through the states, with equal RMSD from each node to the next. The nodes are not
// superposed.
std::vector<Shape> Morph(std::span<const io::Atom> atoms, std::span<const Shape> states, int nodes);

}  // namespace thaw::path
