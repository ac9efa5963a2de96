#include "worker/stages/domains/deformation.h"

#include <Eigen/Geometry>
#include <Eigen/SVD>
#include <algorithm>
#include <cmath>

namespace thaw::domains {
namespace {

// In patch widths.
constexpr float kPatchSpacing = 1.2F;
constexpr float kPatchRadius = 2.5F;

using Svd = Eigen::JacobiSVD<Eigen::Matrix3d, Eigen::NoQRPreconditioner>;

Eigen::Vector3d At(const PointSet& points, int index) {
  const Vector3 position = points.Position(index);
  return {position.x, position.y, position.z};
}

Vector3 Plain(const Eigen::Vector3d& v) {
  return {static_cast<float>(v.x()), static_cast<float>(v.y()), static_cast<float>(v.z())};
}

// Kabsch's solution, from Σ weight · goal · sourceᵀ about their means.
Eigen::Matrix3d BestRotation(const Eigen::Matrix3d& covariance) {
  const Svd svd(covariance, Eigen::ComputeFullU | Eigen::ComputeFullV);
  Eigen::Matrix3d u = svd.matrixU();
  if (u.determinant() * svd.matrixV().determinant() < 0) u.col(2) *= -1;
  return u * svd.matrixV().transpose();
}

}  // namespace

Deformation::Deformation(PointSet rest, std::span<const int> part_starts,
                         std::span<const float> patch_angstrom)
    : rest_(std::move(rest)) {
  std::vector<float> blends(rest_.size());
  std::vector<char> covered(rest_.size());
  for (size_t part = 0; part + 1 < part_starts.size(); ++part) {
    const int first = part_starts[part];
    const int end = part_starts[part + 1];
    for (int node = first; node < end; ++node) {
      if (covered[node] != 0) continue;
      std::vector<Member>& patch = patches_.emplace_back();
      for (int i = first; i < end; ++i) {
        const float widths = (At(rest_, i) - At(rest_, node)).norm() / patch_angstrom[part];
        if (widths > kPatchRadius) continue;
        if (widths < kPatchSpacing) covered[i] = 1;
        const float weight = std::exp(-widths * widths / 2);
        patch.push_back({i, weight, weight * weight});
        blends[i] += weight * weight;
      }
    }
  }
  for (std::vector<Member>& patch : patches_) {
    for (Member& member : patch) member.blend /= blends[member.point];
  }
}

PointSet Deformation::Fit(const PointSet& goals) const {
  std::vector<Eigen::Vector3d> sources(rest_.size());
  std::vector<Eigen::Vector3d> targets(rest_.size());
  std::vector<Eigen::Vector3d> moved(rest_.size(), Eigen::Vector3d::Zero());
  for (int i = 0; i < rest_.size(); ++i) {
    sources[i] = At(rest_, i);
    targets[i] = At(goals, i);
  }
  const float* const masses = goals.weights();
  for (const std::vector<Member>& patch : patches_) {
    double total = 0;
    Eigen::Vector3d from = Eigen::Vector3d::Zero();
    Eigen::Vector3d to = Eigen::Vector3d::Zero();
    Eigen::Matrix3d moments = Eigen::Matrix3d::Zero();
    for (const Member& member : patch) {
      const double weight = member.weight * masses[member.point];
      const Eigen::Vector3d goal = weight * targets[member.point];
      total += weight;
      from += weight * sources[member.point];
      to += goal;
      moments.noalias() += goal * sources[member.point].transpose();
    }
    from /= total;
    const Eigen::Matrix3d rotation = BestRotation(moments - to * from.transpose());
    const Eigen::Vector3d shift = to / total - rotation * from;
    for (const Member& member : patch) {
      moved[member.point] += member.blend * (rotation * sources[member.point] + shift);
    }
  }
  PointSet result = rest_;
  for (int i = 0; i < rest_.size(); ++i) result.SetPosition(i, Plain(moved[i]));
  return result;
}

RigidMotion BestRigidMotion(const PointSet& points, const PointSet& goals) {
  Eigen::Vector3d from = Eigen::Vector3d::Zero();
  Eigen::Vector3d to = Eigen::Vector3d::Zero();
  Eigen::Matrix3d moments = Eigen::Matrix3d::Zero();
  const double total = goals.TotalWeight();
  for (int i = 0; i < points.size(); ++i) {
    const double share = goals.weights()[i] / total;
    from += share * At(points, i);
    to += share * At(goals, i);
    moments.noalias() += share * At(goals, i) * At(points, i).transpose();
  }
  const Eigen::Matrix3d turn = BestRotation(moments - to * from.transpose());
  return {{Plain(turn.row(0)), Plain(turn.row(1)), Plain(turn.row(2))}, Plain(to - turn * from)};
}

PrincipalAxes PrincipalAxesOf(const PointSet& points) {
  Eigen::Vector3d mean = Eigen::Vector3d::Zero();
  Eigen::Matrix3d moments = Eigen::Matrix3d::Zero();
  const double total = points.TotalWeight();
  for (int i = 0; i < points.size(); ++i) {
    const Eigen::Vector3d weighted = points.weights()[i] / total * At(points, i);
    mean += weighted;
    moments.noalias() += weighted * At(points, i).transpose();
  }
  moments -= mean * mean.transpose();
  const Eigen::Matrix3d axes = Svd(moments, Eigen::ComputeFullU).matrixU();
  return {Plain(mean),
          {Plain(axes.col(0)), Plain(axes.col(1)), Plain(axes.col(2))},
          static_cast<float>(std::sqrt(std::max(0.0, moments.trace())))};
}

Rotation TurnAbout(const Vector3& axis, float radians) {
  const Eigen::Matrix3d turn =
      Eigen::AngleAxisd(radians, Eigen::Vector3d(axis.x, axis.y, axis.z)).toRotationMatrix();
  return {Plain(turn.row(0)), Plain(turn.row(1)), Plain(turn.row(2))};
}

}  // namespace thaw::domains
