#pragma once

// The positions of a molecule's atoms, and what compares them. Lengths are in Å.

#include <array>
#include <span>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/io/structure.h"
#include "worker/physics/pose.h"

namespace thaw::path {

using Position = std::array<float, 3>;
using Shape = std::vector<Position>;

inline Vector3 VectorOf(const Position& position) {
  return {position[0], position[1], position[2]};
}
inline Position PositionOf(const Vector3& vector) { return {vector.x, vector.y, vector.z}; }
inline float Length(const Vector3& vector) { return std::sqrt(Dot(vector, vector)); }
inline Vector3 Cross(const Vector3& a, const Vector3& b) {
  return {a.y * b.z - a.z * b.y, a.z * b.x - a.x * b.z, a.x * b.y - a.y * b.x};
}

Shape ShapeOf(std::span<const io::Atom> atoms);
std::vector<io::Atom> Placed(std::span<const io::Atom> atoms, const Shape& shape);
Shape Part(const Shape& shape, std::span<const int> indices);
Vector3 Centre(const Shape& shape);

// Moves the shape so that these of its atoms lie on the reference's.
void Superpose(const Shape& reference, std::span<const int> fitted, Shape& shape);

// As they lie.
double MeanSquareDistance(const Shape& a, const Shape& b);
// After the best superposition.
double Rmsd(const Shape& a, const Shape& b);

// Each pair once, the lower index first.
std::vector<std::pair<int, int>> PairsWithin(const Shape& shape, float distance);

// Where each residue starts, and then the number of atoms.
std::vector<int> ResidueStarts(std::span<const io::Atom> atoms);

// One atom for each amino acid or nucleotide; or all the atoms, if that would leave under three.
std::vector<int> Trace(std::span<const io::Atom> atoms);

// As io::SelectAtoms, but it refuses a selection that is empty.
absl::StatusOr<std::vector<int>> Select(const std::string& flag, const std::string& selection,
                                        std::span<const io::Atom> atoms);

}  // namespace thaw::path
