#include "worker/stages/models/scatterers.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "gemmi/c4322.hpp"

namespace thaw::models {
namespace {

constexpr int kHydrogen = 1;
constexpr int kPhosphorus = 15;

struct Sphere {
  char code;
  float radius_angstrom;
  float electrons;
};

// BioEM's radii. The weights are the electrons of the free, neutral amino acid, as most of BioEM's
// are; its figures for D, E, K, N and R are irregular.
constexpr std::array<Sphere, 20> kAminoAcids = {{
    {'A', 2.50, 48}, {'C', 2.75, 64}, {'D', 2.80, 70}, {'E', 2.95, 78},  {'F', 3.20, 88},
    {'G', 2.25, 40}, {'H', 3.05, 82}, {'I', 3.10, 72}, {'K', 3.20, 80},  {'L', 3.10, 72},
    {'M', 3.10, 80}, {'N', 2.85, 70}, {'P', 2.80, 62}, {'Q', 3.00, 78},  {'R', 3.30, 94},
    {'S', 2.60, 56}, {'T', 2.80, 64}, {'V', 2.95, 64}, {'W', 3.40, 108}, {'Y', 3.25, 96},
}};
constexpr Sphere kMeanAminoAcid = {'X', 2.95, 73};
constexpr Sphere kMeanNucleotide = {0, 4.0, 175};
constexpr float kAtomRadiusAngstrom = 1.7;

bool StandsForNucleotide(const io::Atom& atom) {
  return atom.is_whole_residue && atom.atomic_number == kPhosphorus;
}

Shape AtomShape(int atomic_number) {
  using Table = gemmi::C4322<double>;
  const auto element = static_cast<gemmi::El>(std::min(atomic_number, 98));  // The table's last.
  // Its argument is (sin θ / λ)² = k² / 4.
  return {[element](double k) { return Table::get(element).calculate_sf(k * k / 4); },
          kAtomRadiusAngstrom};
}

}  // namespace

ScattererModel AtomScatterers(std::span<const io::Atom> atoms, bool with_hydrogens) {
  ScattererModel model;
  std::map<int, int> shapes;
  for (const io::Atom& atom : atoms) {
    if (atom.atomic_number == kHydrogen && !with_hydrogens) continue;
    const auto [shape, added] = shapes.try_emplace(atom.atomic_number, shapes.size());
    if (added) model.shapes.push_back(AtomShape(atom.atomic_number));
    model.scatterers.push_back({atom.position_angstrom, 1, shape->second});
  }
  return model;
}

ScattererModel ResidueScatterers(std::span<const io::Atom> atoms) {
  std::vector<io::Bead> beads;
  for (const io::Atom& atom : atoms) {
    // One more electron allows for the hydrogens.
    Sphere sphere = {0, kAtomRadiusAngstrom, atom.atomic_number + 1.0F};
    if (atom.is_alpha_carbon) {
      const auto* known = std::ranges::find(kAminoAcids, atom.amino_acid, &Sphere::code);
      sphere = known == kAminoAcids.end() ? kMeanAminoAcid : *known;
    } else if (atom.amino_acid != 0 || atom.atomic_number == kHydrogen) {
      continue;
    } else if (StandsForNucleotide(atom)) {
      sphere = kMeanNucleotide;
    }
    beads.push_back({atom.position_angstrom, sphere.radius_angstrom, sphere.electrons});
  }
  return BeadScatterers(beads);
}

ScattererModel BeadScatterers(std::span<const io::Bead> beads) {
  constexpr double kRadiusStepAngstrom = 0.005;  // Keeps the shapes few if every radius differs.
  ScattererModel model;
  std::map<int, int> shapes;
  for (const io::Bead& bead : beads) {
    const int steps = std::lround(bead.radius_angstrom / kRadiusStepAngstrom);
    const auto [shape, added] = shapes.try_emplace(steps, shapes.size());
    if (added) model.shapes.push_back(SphereShape(steps * kRadiusStepAngstrom));
    model.scatterers.push_back({bead.position_angstrom, bead.weight, shape->second});
  }
  return model;
}

bool IsBackboneTrace(std::span<const io::Atom> atoms) {
  int64_t residues = 0;
  int64_t bare = 0;
  for (const io::Atom& atom : atoms) {
    if (!atom.is_alpha_carbon && atom.atomic_number != kPhosphorus) continue;
    ++residues;
    bare += atom.is_whole_residue;
  }
  return 20 * bare > residues;
}

}  // namespace thaw::models
