#include "worker/stages/models/periodic.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <vector>

#include "gemmi/math.hpp"

namespace thaw::models {
namespace {

using gemmi::Vec3;
using Piece = std::span<io::Atom>;

// From the tip of one side chain to the start of the next residue is less.
constexpr double kLongestStepAngstrom = 12;
constexpr size_t kLargestSmallPiece = 300;  // In atoms. Cardiolipin has 240.
constexpr size_t kContactSamples = 1000;

Vec3 PlaceOf(const io::Atom& atom) {
  const auto [x, y, z] = atom.position_angstrom;
  return {x, y, z};
}

Vec3 MiddleOf(Piece piece) {
  Vec3 sum;
  for (const io::Atom& atom : piece) sum += PlaceOf(atom);
  return sum / piece.size();
}

void Move(Piece piece, const Vec3& shift) {
  for (io::Atom& atom : piece) {
    for (int axis = 0; axis < 3; ++axis) atom.position_angstrom[axis] += shift.at(axis);
  }
}

class Lattice {
 public:
  explicit Lattice(const gemmi::Mat33& edges) : edges_(edges), inverse_(edges.inverse()) {}

  // The lattice vector that brings `step` into the cell around the origin.
  Vec3 Correction(const Vec3& step) const {
    const Vec3 cells = inverse_.multiply(step);
    return edges_.multiply(Vec3(-std::rint(cells.x), -std::rint(cells.y), -std::rint(cells.z)));
  }

 private:
  gemmi::Mat33 edges_, inverse_;
};

// Prim's algorithm on a sample of the atoms: the piece with the closest contact joins next.
void JoinAtContacts(const Lattice& lattice, std::span<const Piece> pieces, size_t stride) {
  struct Contact {
    double squared_distance = std::numeric_limits<double>::infinity();
    Vec3 shift;
  };
  std::vector<Contact> contacts(pieces.size());
  std::vector<size_t> waiting(pieces.size() - 1);
  std::iota(waiting.begin(), waiting.end(), 1);
  for (Piece joined = pieces[0]; !waiting.empty();) {
    for (const size_t other : waiting) {
      for (size_t i = 0; i < joined.size(); i += stride) {
        for (size_t j = 0; j < pieces[other].size(); j += stride) {
          const Vec3 step = PlaceOf(pieces[other][j]) - PlaceOf(joined[i]);
          const Vec3 shift = lattice.Correction(step);
          const double squared = (step + shift).length_sq();
          if (squared < contacts[other].squared_distance) contacts[other] = {squared, shift};
        }
      }
    }
    const auto next = std::ranges::min_element(
        waiting, {}, [&](size_t i) { return contacts[i].squared_distance; });
    joined = pieces[*next];
    Move(joined, contacts[*next].shift);
    waiting.erase(next);
  }
}

}  // namespace

void MakeWhole(const io::Cell& cell_angstrom, std::span<io::Atom> atoms) {
  gemmi::Mat33 edges;
  for (int i = 0; i < 9; ++i) edges[i % 3][i / 3] = cell_angstrom[i / 3][i % 3];
  // Programs without a cell write zeros or ones.
  if (std::abs(edges.determinant()) < std::pow(kLongestStepAngstrom, 3)) return;
  const Lattice lattice(edges);

  std::vector<Piece> pieces = {atoms.first(1)};
  for (size_t i = 1; i < atoms.size(); ++i) {
    const Vec3 step = PlaceOf(atoms[i]) - PlaceOf(atoms[i - 1]);
    const Vec3 shift = lattice.Correction(step);
    Move(atoms.subspan(i, 1), shift);
    // Lipids and ligands are pieces of their own, however near the previous one ends.
    const bool in_polymer = atoms[i].amino_acid != 0 || atoms[i].in_nucleotide;
    if ((step + shift).length() > kLongestStepAngstrom ||
        (!in_polymer && atoms[i].residue != atoms[i - 1].residue)) {
      pieces.push_back(atoms.subspan(i, 0));
    }
    pieces.back() = {pieces.back().data(), pieces.back().size() + 1};
  }

  std::ranges::stable_sort(pieces, std::greater(), &Piece::size);
  const auto small = std::find_if(pieces.begin() + 1, pieces.end(),
                                  [](Piece piece) { return piece.size() <= kLargestSmallPiece; });
  const std::span<const Piece> large(pieces.begin(), small);
  size_t count = 0;
  for (const Piece piece : large) count += piece.size();
  JoinAtContacts(lattice, large, 1 + count / kContactSamples);
  Vec3 middle;
  for (const Piece piece : large) middle += MiddleOf(piece) * (1.0 * piece.size() / count);
  for (const Piece piece : std::span(small, pieces.end()))
    Move(piece, lattice.Correction(MiddleOf(piece) - middle));
}

}  // namespace thaw::models
