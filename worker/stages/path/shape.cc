#include "worker/stages/path/shape.h"

#include <algorithm>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "proto/status_macros.h"
#include "worker/io/selection.h"
#include "worker/io/text.h"
#include "worker/stages/models/model_frame.h"

namespace thaw::path {

Shape ShapeOf(std::span<const io::Atom> atoms) {
  Shape shape(atoms.size());
  std::ranges::transform(atoms, shape.begin(), &io::Atom::position_angstrom);
  return shape;
}

std::vector<io::Atom> Placed(std::span<const io::Atom> atoms, const Shape& shape) {
  std::vector<io::Atom> placed(atoms.begin(), atoms.end());
  for (size_t i = 0; i < placed.size(); ++i) placed[i].position_angstrom = shape[i];
  return placed;
}

Shape Part(const Shape& shape, std::span<const int> indices) {
  Shape part(indices.size());
  std::ranges::transform(indices, part.begin(), [&](int index) { return shape[index]; });
  return part;
}

Vector3 Centre(const Shape& shape) {
  Position centre{};
  for (int axis = 0; axis < 3; ++axis) {
    double sum = 0;
    for (const Position& position : shape) sum += position[axis];
    centre[axis] = sum / shape.size();
  }
  return VectorOf(centre);
}

void Superpose(const Shape& reference, std::span<const int> fitted, Shape& shape) {
  std::ranges::transform(shape, shape.begin(),
                         models::Superposition(Part(reference, fitted), Part(shape, fitted)));
}

double MeanSquareDistance(const Shape& a, const Shape& b) {
  double sum = 0;
  for (size_t i = 0; i < a.size(); ++i) {
    const Vector3 step = VectorOf(a[i]) - VectorOf(b[i]);
    sum += Dot(step, step);
  }
  return sum / a.size();
}

double Rmsd(const Shape& a, const Shape& b) {
  Shape moved(b.size());
  std::ranges::transform(b, moved.begin(), models::Superposition(a, b));
  return std::sqrt(MeanSquareDistance(a, moved));
}

std::vector<std::pair<int, int>> PairsWithin(const Shape& shape, float distance) {
  std::vector<int> order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int index) { return shape[index][0]; });
  const Shape sorted = Part(shape, order);
  std::vector<std::pair<int, int>> pairs;
  for (size_t i = 0; i < sorted.size(); ++i) {
    for (size_t j = i + 1; j < sorted.size() && sorted[j][0] - sorted[i][0] < distance; ++j) {
      const Vector3 step = VectorOf(sorted[j]) - VectorOf(sorted[i]);
      if (Dot(step, step) < distance * distance)
        pairs.emplace_back(std::minmax(order[i], order[j]));
    }
  }
  return pairs;
}

std::vector<int> ResidueStarts(std::span<const io::Atom> atoms) {
  std::vector<int> starts = {0};
  for (size_t i = 1; i < atoms.size(); ++i) {
    const io::Atom& first = atoms[starts.back()];
    // Residues that differ only by an insertion code show as a repeated atom.
    if (atoms[i].chain != first.chain || atoms[i].residue != first.residue ||
        atoms[i].residue_name != first.residue_name || atoms[i].name == first.name) {
      starts.push_back(i);
    }
  }
  starts.push_back(atoms.size());
  return starts;
}

std::vector<int> Trace(std::span<const io::Atom> atoms) {
  std::vector<int> trace;
  for (size_t i = 0; i < atoms.size(); ++i) {
    if (atoms[i].is_alpha_carbon || (atoms[i].in_nucleotide && io::ViewOf(atoms[i].name) == "P")) {
      trace.push_back(i);
    }
  }
  if (trace.size() >= 3) return trace;
  trace.resize(atoms.size());
  std::iota(trace.begin(), trace.end(), 0);
  return trace;
}

absl::StatusOr<std::vector<int>> Select(const std::string& flag, const std::string& selection,
                                        std::span<const io::Atom> atoms) {
  THAW_ASSIGN_OR_RETURN(std::vector<int> chosen, io::SelectAtoms(flag, selection, atoms));
  if (!chosen.empty()) return chosen;
  return absl::InvalidArgumentError(
      absl::StrCat(flag, " ", io::Quoted(selection), " matches none of the nodes' atoms"));
}

}  // namespace thaw::path
