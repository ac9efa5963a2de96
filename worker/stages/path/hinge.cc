#include "worker/stages/path/hinge.h"

#include <algorithm>
#include <numeric>

#include "proto/status_macros.h"

namespace thaw::path {
namespace {

constexpr float kLeastOpeningSine = 0.02;

}  // namespace

absl::StatusOr<Hinge> Hinge::Find(std::span<const io::Atom> atoms, const std::string& moving,
                                  const std::string& pivot, std::optional<Vector3> axis) {
  Hinge hinge;
  THAW_ASSIGN_OR_RETURN(hinge.moving, Select("--moving", moving, atoms));
  THAW_ASSIGN_OR_RETURN(const std::vector<int> pivot_atoms, Select("--pivot", pivot, atoms));
  if (hinge.moving.size() == atoms.size()) {
    return absl::InvalidArgumentError("--moving matches every atom, so nothing would change shape");
  }
  const Shape shape = ShapeOf(atoms);
  hinge.pivot_angstrom = Centre(Part(shape, pivot_atoms));
  if (!axis) {
    // The whole molecule's centre lies between the moving atoms' and the others'.
    const Vector3 whole = Centre(shape) - hinge.pivot_angstrom;
    const Vector3 arm = Centre(Part(shape, hinge.moving)) - hinge.pivot_angstrom;
    axis = Cross(whole, arm);
    if (Length(*axis) <= kLeastOpeningSine * Length(whole - arm) * Length(arm)) {
      return absl::InvalidArgumentError(
          "the pivot is in line with the centres of the moving and the fixed atoms, so it has no "
          "direction in which to open; give --axis");
    }
  }
  if (Length(*axis) == 0) return absl::InvalidArgumentError("--axis has no length");
  hinge.axis = *axis * (1 / Length(*axis));
  return hinge;
}

void Hinge::Turn(double angle_degrees, Shape& shape) const {
  const float cosine = std::cos(Radians(angle_degrees));
  const float sine = std::sin(Radians(angle_degrees));
  for (const int atom : moving) {
    const Vector3 arm = VectorOf(shape[atom]) - pivot_angstrom;
    shape[atom] = PositionOf(pivot_angstrom + arm * cosine + Cross(axis, arm) * sine +
                             axis * (Dot(axis, arm) * (1 - cosine)));
  }
}

Shape Turned(Shape shape, std::span<const Hinge> hinges, std::span<const double> angles_degrees) {
  std::vector<int> order(hinges.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int index) { return hinges[index].moving.size(); });
  for (const int index : order) hinges[index].Turn(angles_degrees[index], shape);
  return shape;
}

}  // namespace thaw::path
