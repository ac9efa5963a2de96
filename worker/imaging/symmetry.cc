#include "worker/imaging/symmetry.h"

#include <algorithm>
#include <cmath>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "worker/physics/orientation_prior.h"
#include "worker/physics/rotation_lattice.h"

namespace thaw {
namespace {

constexpr int kLargestOrder = 200;

// One step about an axis of the given order.
Rotation Fold(int order, double x, double y, double z) {
  const Rotation view = ViewRotation(std::atan2(y, x), std::atan2(std::hypot(x, y), z));
  return Transposed(view) * TurnInPlane(view, 2 * kPi / order);
}

std::vector<Rotation> Generators(const std::string& name) {
  const double golden = (1 + std::sqrt(5)) / 2;
  if (name == "T") return {Fold(3, 0, 0, 1), Fold(2, 0, std::sqrt(2), 1)};
  if (name == "O") return {Fold(4, 0, 0, 1), Fold(3, 1, 1, 1)};
  if (name == "I" || name == "I2")
    return {Fold(2, 0, 0, 1), Fold(5, 1, 0, golden), Fold(3, 1, 1, 1)};
  if (name == "I1") return {Fold(2, 0, 0, 1), Fold(5, golden, 0, 1), Fold(3, 1, 1, 1)};
  int order = 0;
  if (name.empty() || !absl::SimpleAtoi(name.substr(1), &order) || order < 1 ||
      order > kLargestOrder) {
    return {};
  }
  if (name[0] == 'C') return {Fold(order, 0, 0, 1)};
  if (name[0] == 'D') return {Fold(order, 0, 0, 1), Fold(2, 1, 0, 0)};
  return {};
}

}  // namespace

absl::StatusOr<std::vector<Rotation>> PointGroup(std::string_view name) {
  const std::string upper = absl::AsciiStrToUpper(std::string(name));
  const std::vector<Rotation> generators = Generators(upper);
  if (generators.empty()) {
    return absl::InvalidArgumentError(absl::StrCat("unknown symmetry \"", std::string(name),
                                                   "\": use Cn or Dn with n up to ", kLargestOrder,
                                                   ", T, O, I1 or I2"));
  }
  std::vector<Rotation> group = {Rotation()};
  for (size_t known = 0; known < group.size(); ++known) {
    for (const Rotation& generator : generators) {
      const Rotation product = group[known] * generator;
      const auto same = [&](const Rotation& other) {
        return SquaredDistance(product, other) < 3e-4F;
      };
      if (std::none_of(group.begin(), group.end(), same)) group.push_back(product);
    }
  }
  return group;
}

AsymmetricUnit::AsymmetricUnit(const std::vector<Rotation>& group, double edge_radians) {
  // The centre is the view farthest from its nearest mate.
  const RotationLattice candidates(Radians(6));
  Vector3 centre{1, 0, 0};
  float best_cosine = 1;
  for (int ring = 0; ring < candidates.rings(); ++ring) {
    for (int view = 0; view < candidates.ViewsOn(ring); ++view) {
      const Vector3 candidate = candidates.ViewOf({ring, view}).z;
      float cosine = -1;
      for (size_t i = 1; i < group.size(); ++i) {
        cosine = std::max(cosine, Dot(candidate, group[i] * candidate));
      }
      if (cosine < best_cosine) best_cosine = cosine, centre = candidate;
    }
  }
  for (const Rotation& rotation : group) centres.push_back(rotation * centre);
  steepness = 1 / (edge_radians * std::sqrt(2 - 2 * best_cosine));
}

}  // namespace thaw
