#include "worker/stages/path/morph.h"

#include <Eigen/Geometry>
#include <Eigen/SparseCholesky>
#include <algorithm>
#include <deque>

#include "worker/stages/models/model_frame.h"

namespace thaw::path {
namespace {

using Eigen::Matrix3d;
using Eigen::Vector3d;

constexpr float kNeighbourAngstrom = 11;
// A distance that changes by this much counts as half kept.
constexpr double kStretchAngstrom = 0.7;
// Consecutive residues within this distance are bonded, and their spring is the stiffest.
constexpr double kBondedAngstrom = 7.5;
constexpr double kBondStiffness = 30;
// Places each piece that no spring holds: its centre moves in a straight line.
constexpr double kTetherStiffness = 1e-7;
// A turn is fitted again to this share of the neighbours, which leaves out those across a hinge.
constexpr double kKeptShare = 0.7;
constexpr int kRefits = 2;
constexpr double kSameTurnDegrees = 5;
constexpr size_t kTriedTurns = 200;
constexpr int kSamplesPerLeg = 32;  // At which its length is measured.

Vector3d Exact(const Position& position) { return {position[0], position[1], position[2]}; }

// `near` has the residue itself first.
Eigen::AngleAxisd LocalTurn(const Shape& from, const Shape& to, std::vector<int> near) {
  Matrix3d turn = Matrix3d::Identity();
  for (int fit = 0; fit <= kRefits && near.size() >= 3; ++fit) {
    const models::RigidMotion motion = models::Superposition(Part(to, near), Part(from, near));
    for (int i = 0; i < 9; ++i) turn(i / 3, i % 3) = motion.turn.rotation[i / 3][i % 3];
    std::ranges::stable_sort(near.begin() + 1, near.end(), {}, [&](int index) {
      return (Exact(motion(from[index])) - Exact(to[index])).norm();
    });
    near.resize(std::min(near.size(), std::max<size_t>(6, kKeptShare * near.size())));
  }
  return Eigen::AngleAxisd(turn.allFinite() ? turn : Matrix3d::Identity());
}

// The turn that most residues share: that of the largest rigid domain.
Matrix3d CommonestTurn(std::span<const Eigen::AngleAxisd> turns) {
  const std::vector<Eigen::Quaterniond> all(turns.begin(), turns.end());
  std::pair<double, size_t> best;
  for (size_t i = 0; i < all.size(); i += all.size() / kTriedTurns + 1) {
    double support = 0;
    for (const Eigen::Quaterniond& other : all) {
      support += std::exp(-std::pow(all[i].angularDistance(other) / Radians(kSameTurnDegrees), 2));
    }
    best = std::max(best, {support, i});
  }
  return turns[best.second].toRotationMatrix();
}

// The morph between two states.
class Leg {
 public:
  Leg(std::span<const io::Atom> atoms, const Shape& from, const Shape& to)
      : from_(from), to_(to), starts_(ResidueStarts(atoms)), anchors_(starts_.size() - 1) {
    std::ranges::copy_n(starts_.begin(), anchors_.size(), anchors_.begin());
    for (size_t residue = 0; residue < anchors_.size(); ++residue) {
      for (int i = starts_[residue]; i < starts_[residue + 1]; ++i) {
        if (atoms[i].is_alpha_carbon || io::ViewOf(atoms[i].name) == "C4'") anchors_[residue] = i;
      }
    }
    const Shape before = Part(from, anchors_);
    const Shape after = Part(to, anchors_);
    const int residues = anchors_.size();
    std::vector<std::vector<int>> near(residues);
    std::vector<Eigen::Triplet<double>> entries;
    for (int i = 0; i < residues; ++i) {
      near[i] = {i};
      entries.emplace_back(i, i, kTetherStiffness);
    }
    for (const auto& [i, j] : PairsWithin(before, kNeighbourAngstrom)) {
      const double first = (Exact(before[i]) - Exact(before[j])).norm();
      const double last = (Exact(after[i]) - Exact(after[j])).norm();
      const bool bonded = j == i + 1 && std::max(first, last) < kBondedAngstrom;
      const double stiffness =
          bonded ? kBondStiffness : 1 / (1 + std::pow((last - first) / kStretchAngstrom, 4));
      if (last > kNeighbourAngstrom) continue;
      springs_.push_back({i, j, stiffness});
      entries.insert(entries.end(), {{i, i, stiffness}, {j, j, stiffness}, {j, i, -stiffness}});
      if (stiffness < 0.1 && j > i + 2) continue;
      near[i].push_back(j);
      near[j].push_back(i);
    }
    turns_.resize(residues);
    for (int i = 0; i < residues; ++i) turns_[i] = LocalTurn(before, after, near[i]);
    HoldStill(CommonestTurn(turns_));
    Eigen::SparseMatrix<double> laplacian(residues, residues);
    laplacian.setFromTriplets(entries.begin(), entries.end());
    solver_.compute(laplacian);
  }

  Shape At(double time) const {
    // A vector at this time is early · its first value + late · its last.
    std::vector<Matrix3d> early(turns_.size()), late(turns_.size());
    Eigen::MatrixXd pulls(turns_.size(), 3);
    for (size_t i = 0; i < turns_.size(); ++i) {
      const auto turned = [&](double share) {
        return Eigen::AngleAxisd(share * turns_[i].angle(), turns_[i].axis()).toRotationMatrix();
      };
      early[i] = (1 - time) * turned(time);
      late[i] = time * turned(time - 1);
      pulls.row(i) = kTetherStiffness *
                     ((1 - time) * Exact(from_[anchors_[i]]) + time * Exact(to_[anchors_[i]]));
    }
    for (const auto& [i, j, stiffness] : springs_) {
      const Vector3d first = Exact(from_[anchors_[j]]) - Exact(from_[anchors_[i]]);
      const Vector3d last = Exact(to_[anchors_[j]]) - Exact(to_[anchors_[i]]);
      const Vector3d direction = (early[i] + early[j]) * first + (late[i] + late[j]) * last;
      const Vector3d pull =
          stiffness * std::lerp(first.norm(), last.norm(), time) * direction.normalized();
      pulls.row(j) += pull;
      pulls.row(i) -= pull;
    }
    const Eigen::MatrixXd places = solver_.solve(pulls);
    Shape shape(from_.size());
    for (size_t i = 0; i < turns_.size(); ++i) {
      for (int atom = starts_[i]; atom < starts_[i + 1]; ++atom) {
        const Vector3d place = places.row(i).transpose() +
                               early[i] * (Exact(from_[atom]) - Exact(from_[anchors_[i]])) +
                               late[i] * (Exact(to_[atom]) - Exact(to_[anchors_[i]]));
        std::copy_n(place.data(), 3, shape[atom].begin());
      }
    }
    return shape;
  }

 private:
  struct Spring {
    int first, second;
    double stiffness;
  };

  // Takes this turn out of the last state. With one domain at rest, each of the others makes a
  // plain turn about its hinge.
  void HoldStill(const Matrix3d& turn) {
    const Vector3d centre = Exact(PositionOf(Centre(to_)));
    for (Position& position : to_) {
      const Vector3d place = centre + turn.transpose() * (Exact(position) - centre);
      std::copy_n(place.data(), 3, position.begin());
    }
    for (Eigen::AngleAxisd& own : turns_) own = Matrix3d(turn.transpose() * own.toRotationMatrix());
  }

  const Shape& from_;
  Shape to_;
  std::vector<int> starts_;
  std::vector<int> anchors_;  // The atom that stands for each residue.
  std::vector<Spring> springs_;
  std::vector<Eigen::AngleAxisd> turns_;
  Eigen::SimplicialLDLT<Eigen::SparseMatrix<double>> solver_;
};

}  // namespace

std::vector<Shape> Morph(std::span<const io::Atom> atoms, std::span<const Shape> states,
                         int nodes) {
  std::deque<Leg> legs;
  for (size_t i = 1; i < states.size(); ++i) legs.emplace_back(atoms, states[i - 1], states[i]);
  const auto at_sample = [&](double sample) {
    const int leg = std::min<int>(sample / kSamplesPerLeg, legs.size() - 1);
    return legs[leg].At(sample / kSamplesPerLeg - leg);
  };
  const std::vector<int> trace = Trace(atoms);
  std::vector<double> lengths(legs.size() * kSamplesPerLeg + 1);
  Shape previous = Part(states.front(), trace);
  for (size_t sample = 1; sample < lengths.size(); ++sample) {
    Shape next = Part(at_sample(sample), trace);
    lengths[sample] = lengths[sample - 1] + std::max(Rmsd(previous, next), 1e-9);
    previous = std::move(next);
  }
  std::vector<Shape> path(nodes);
  path.front() = states.front();
  path.back() = states.back();
#pragma omp parallel for
  for (int node = 1; node < nodes - 1; ++node) {
    const double length = lengths.back() * node / (nodes - 1);
    const int sample = std::ranges::upper_bound(lengths, length) - lengths.begin() - 1;
    path[node] =
        at_sample(sample + (length - lengths[sample]) / (lengths[sample + 1] - lengths[sample]));
  }
  return path;
}

}  // namespace thaw::path
