#pragma once

// What stands for each atom, residue or bead in a model's density.

#include <span>

#include "worker/imaging/model_density.h"
#include "worker/io/beads.h"
#include "worker/io/structure.h"

namespace thaw::models {

// Electron scattering factors of neutral atoms at rest. The file's B-factors and occupancies are
// not used: many programs keep other things in those columns.
ScattererModel AtomScatterers(std::span<const io::Atom> atoms, bool with_hydrogens);

// A uniform sphere at each alpha carbon, weighted by the amino acid's electrons. Nucleotides and
// ligands get a small one for each heavy atom.
ScattererModel ResidueScatterers(std::span<const io::Atom> atoms);

ScattererModel BeadScatterers(std::span<const io::Bead> beads);

// Whether so many residues have a single atom that atomic scattering would misrepresent the model.
bool IsBackboneTrace(std::span<const io::Atom> atoms);

}  // namespace thaw::models
