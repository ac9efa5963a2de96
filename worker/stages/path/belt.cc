#include "worker/stages/path/belt.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_format.h"
#include "worker/stages/models/scatterers.h"

namespace thaw::path {
namespace {

constexpr double kBeadRadiusAngstrom = 3;  // As in cryo-BIFE.
// Every other point of a cubic lattice with this step: as dense as a lipid's heavy atoms.
constexpr double kLatticeAngstrom = 2.3;
constexpr double kProteinElectronsPerAngstrom3 = 73 / 135.0;
// From a bead's centre to the nearest heavy atom, or to an atom that stands for a residue.
constexpr double kAtomClearanceAngstrom = 3.4;
constexpr double kResidueClearanceAngstrom = 5.2;
constexpr double kRimAngstrom = 12;
constexpr int kHelixTurnResidues = 4;

// The principal axis of the steps along the chains, by the power method.
std::optional<Vector3> ChainDirection(std::span<const io::Atom> atoms, const Shape& shape,
                                      std::span<const int> chosen) {
  std::vector<int> trace;
  std::ranges::copy_if(chosen, std::back_inserter(trace),
                       [&](int atom) { return atoms[atom].is_alpha_carbon; });
  std::vector<Vector3> steps;
  for (size_t i = kHelixTurnResidues; i < trace.size(); ++i) {
    const int earlier = trace[i - kHelixTurnResidues];
    if (atoms[trace[i]].residue - atoms[earlier].residue != kHelixTurnResidues) continue;
    steps.push_back(VectorOf(shape[trace[i]]) - VectorOf(shape[earlier]));
  }
  if (steps.empty()) return std::nullopt;
  Vector3 direction = steps[steps.size() / 2];
  for (int iteration = 0; iteration < 100; ++iteration) {
    Vector3 sum;
    for (const Vector3& step : steps) sum = sum + step * Dot(step, direction);
    direction = sum * (1 / Length(sum));
  }
  return direction;
}

// A box of lattice points about the belt's centre, with z along its normal.
class Lattice {
 public:
  using Point = std::array<int, 3>;

  Lattice(const Belt& belt, double thickness_angstrom)
      : centre_(belt.centre_angstrom),
        axes_{Across(belt.normal), Cross(belt.normal, Across(belt.normal)), belt.normal},
        radius_(belt.radius_angstrom / kLatticeAngstrom),
        reach_(radius_),
        height_(thickness_angstrom / 2 / kLatticeAngstrom),
        taken_((2 * reach_ + 1) * (2 * reach_ + 1) * (2 * height_ + 1)) {}

  void Exclude(const Position& position, double clearance_angstrom) {
    const Vector3 place = axes_ * (VectorOf(position) - centre_) * (1 / kLatticeAngstrom);
    const float clearance = clearance_angstrom / kLatticeAngstrom;
    if (std::abs(place.z) > height_ + clearance) return;
    for (int z = std::ceil(place.z - clearance); z <= place.z + clearance; ++z) {
      for (int y = std::ceil(place.y - clearance); y <= place.y + clearance; ++y) {
        for (int x = std::ceil(place.x - clearance); x <= place.x + clearance; ++x) {
          if (std::hypot(x - place.x, y - place.y, z - place.z) < clearance) Take({x, y, z});
        }
      }
    }
  }

  // Floods each layer from the rim.
  Shape FreePoints() {
    std::vector<Point> front;
    for (int z = -height_; z <= height_; ++z) {
      for (int y = -reach_; y <= reach_; ++y) {
        const int x = std::sqrt(radius_ * radius_ - y * y);
        for (const Point& point : {Point{x, y, z}, Point{-x, y, z}}) {
          if (Take(point)) front.push_back(point);
        }
      }
    }
    Shape points;
    while (!front.empty()) {
      const auto [x, y, z] = front.back();
      front.pop_back();
      if ((x + y + z) % 2 == 0) {
        points.push_back(
            PositionOf(centre_ + (axes_.x * x + axes_.y * y + axes_.z * z) * kLatticeAngstrom));
      }
      for (const Point& next :
           {Point{x + 1, y, z}, Point{x - 1, y, z}, Point{x, y + 1, z}, Point{x, y - 1, z}}) {
        if (Take(next)) front.push_back(next);
      }
    }
    return points;
  }

 private:
  // False if the point is outside the disc, or was taken before.
  bool Take(const Point& point) {
    const auto [x, y, z] = point;
    if (std::abs(z) > height_ || x * x + y * y > radius_ * radius_) return false;
    const int width = 2 * reach_ + 1;
    return !std::exchange(taken_[((z + height_) * width + y + reach_) * width + x + reach_], 1);
  }

  Vector3 centre_;
  Rotation axes_;
  double radius_;  // These three are in steps.
  int reach_, height_;
  std::vector<char> taken_;
};

void AppendBead(const Position& position, double radius, double weight, std::string& text) {
  absl::StrAppendFormat(&text, "%.3f %.3f %.3f %.2f %.4g\n", position[0], position[1], position[2],
                        radius, weight);
}

}  // namespace

Vector3 Across(const Vector3& direction) {
  const Vector3 across =
      Cross(direction, std::abs(direction.x) < 0.8 ? Vector3{1, 0, 0} : Vector3{0, 1, 0});
  return across * (1 / Length(across));
}

absl::StatusOr<Belt> Belt::Build(std::span<const io::Atom> atoms, std::span<const Shape> nodes,
                                 const BeltDesign& design) {
  const Shape& middle = nodes[nodes.size() / 2];
  const std::optional<Vector3> normal =
      design.normal ? design.normal : ChainDirection(atoms, middle, design.atoms);
  if (!normal || !(Length(*normal) > 0)) {
    return absl::InvalidArgumentError(
        design.normal ? "--belt-normal has no length"
                      : "--belt has no stretch of protein from which to tell the membrane's "
                        "normal; give --belt-normal");
  }
  Belt belt{.electrons =
                design.density * kProteinElectronsPerAngstrom3 * 2 * std::pow(kLatticeAngstrom, 3),
            .centre_angstrom = Centre(Part(middle, design.atoms)),
            .normal = *normal * (1 / Length(*normal))};
  for (const Position& position : Part(middle, design.atoms)) {
    const float distance = Length(Cross(belt.normal, VectorOf(position) - belt.centre_angstrom));
    belt.radius_angstrom = std::max(belt.radius_angstrom, distance + kRimAngstrom);
  }
  belt.radius_angstrom = design.radius_angstrom.value_or(std::min(belt.radius_angstrom, 200.0));

  Lattice lattice(belt, design.thickness_angstrom);
  for (const Shape& node : nodes) {
    for (size_t i = 0; i < atoms.size(); ++i) {
      if (atoms[i].atomic_number == 1) continue;
      lattice.Exclude(
          node[i], atoms[i].is_whole_residue ? kResidueClearanceAngstrom : kAtomClearanceAngstrom);
    }
  }
  belt.beads = lattice.FreePoints();
  if (belt.beads.empty()) {
    return absl::InvalidArgumentError("--belt-radius leaves no room around the molecule");
  }
  return belt;
}

std::string Belt::BeadList(std::span<const io::Atom> atoms, bool by_residue) const {
  std::vector<io::Atom> own(atoms.begin(), atoms.end());
  if (!by_residue && !models::IsBackboneTrace(atoms)) {
    // As ligands, amino acids get a sphere for each heavy atom.
    for (io::Atom& atom : own) atom.amino_acid = atom.is_alpha_carbon = false;
  }
  std::string text = "# x y z radius weight\n";
  const ScattererModel model = models::ResidueScatterers(own);
  for (const auto& [position, weight, shape] : model.scatterers) {
    AppendBead(position, model.shapes[shape].radius_angstrom, weight, text);
  }
  text += "# The belt\n";
  for (const Position& bead : beads) AppendBead(bead, kBeadRadiusAngstrom, electrons, text);
  return text;
}

}  // namespace thaw::path
