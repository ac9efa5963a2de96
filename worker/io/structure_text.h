#pragma once

// Writes atomic models.

#include <span>
#include <string>

#include "worker/io/structure.h"

namespace thaw::io {

// Whether PDB's columns can hold the atoms' numbers, chains and coordinates.
bool FitsPdb(std::span<const Atom> atoms);

std::string PdbText(std::span<const Atom> atoms);
std::string MmcifText(std::span<const Atom> atoms);

}  // namespace thaw::io
