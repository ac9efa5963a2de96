#pragma once

// Nodes made by turning parts of one structure.

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/stages/path/shape.h"

namespace thaw::path {

struct Hinge {
  // Without an axis, a positive angle swings the moving atoms' centre away from the others'.
  static absl::StatusOr<Hinge> Find(std::span<const io::Atom> atoms, const std::string& moving,
                                    const std::string& pivot, std::optional<Vector3> axis);

  // Anticlockwise, seen from where the axis points.
  void Turn(double angle_degrees, Shape& shape) const;

  std::vector<int> moving;
  Vector3 pivot_angstrom;
  Vector3 axis;  // Of unit length.
};

// A hinge within the part that another moves is carried along by it.
Shape Turned(Shape shape, std::span<const Hinge> hinges, std::span<const double> angles_degrees);

}  // namespace thaw::path
