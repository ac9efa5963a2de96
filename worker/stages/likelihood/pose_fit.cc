#include "worker/stages/likelihood/pose_fit.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "worker/compute/parallel.h"
#include "worker/physics/rotation_lattice.h"

namespace thaw::likelihood {
namespace {

constexpr double kSignificantNats = 10;

// Kernels are exp(κ (cos − 1)), with κ doubling from the least: from 29° to 5° wide.
constexpr float kLeastConcentration = 4;
constexpr int kKernels = 6;
constexpr float kUniformViews = 0.05F;
constexpr int kViewsPerParticle = 4;

constexpr float kLeastMoveAngstrom = 1.5;

constexpr float kFrameSigmaRadians = 0.1F;
constexpr size_t kMostCandidates = 200;
constexpr int kTurnsPerParticle = 8;
constexpr double kFrameNats = 15;
// Mates are about equally common. A much rarer one is only what faint particles are mistaken for.
constexpr double kRarestMate = 0.35;

using Densities = std::array<float, kKernels>;

// The sum of each kernel's density about these views.
Densities KernelSums(std::span<const Vector3> centres, const Vector3& view) {
  Densities sums{};
  for (const Vector3& centre : centres) {
    float value = std::exp(kLeastConcentration * (Dot(centre, view) - 1));
    for (int kernel = 0; kernel < kKernels && value > 1e-9F; ++kernel) {
      sums[kernel] += value * (2 << kernel) * kLeastConcentration;
      value *= value;
    }
  }
  return sums;
}

float ViewDensity(float kernel_sum, size_t centres) {
  return kUniformViews + (1 - kUniformViews) * kernel_sum / centres;
}

Vector3 Cross(const Vector3& a, const Vector3& b) {
  return {a.y * b.z - a.z * b.y, a.z * b.x - a.x * b.z, a.x * b.y - a.y * b.x};
}

// These three take any matrix.
Rotation InverseTransposed(const Rotation& a) {
  const float factor = 1 / Dot(a.x, Cross(a.y, a.z));
  return {Cross(a.y, a.z) * factor, Cross(a.z, a.x) * factor, Cross(a.x, a.y) * factor};
}

Rotation Blend(const Rotation& a, const Rotation& b, float share) {
  return {a.x + (b.x - a.x) * share, a.y + (b.y - a.y) * share, a.z + (b.z - a.z) * share};
}

Rotation NearestRotation(Rotation a) {
  for (int step = 0; step < 6; ++step) a = Blend(a, InverseTransposed(a), 0.5F);
  return a;
}

// Each particle's turns from its table's orientation, with their weights.
class Turns {
 public:
  Turns(std::span<const ParticleDraws> particles, std::span<const Pose> table_poses, bool mirrored,
        std::span<const float> view_prior, std::span<const Rotation> group)
      : turns_(particles.size()) {
    const Frames frames{.mirrored = mirrored};
    for (size_t i = 0; i < particles.size(); ++i) {
      const Rotation table = RotationOf(frames.WithHand(table_poses[i]));
      for (const Hypothesis& draw : std::span(particles[i]).first(kTurnsPerParticle)) {
        const Rotation found = RotationOf(draw.pose);
        const float weight = std::exp(-ViewTable::LogDensity(view_prior, found.z)) /
                             (kTurnsPerParticle * group.size());
        for (const Rotation& member : group) {
          turns_[i].push_back({Transposed(table) * found * member, weight});
        }
      }
    }
  }

  // Forward selection of a mixture of Gaussians, over the uniform density. Returns its evidence.
  double Select(std::vector<Rotation>& chosen) const {
    std::vector<Cluster> clusters(std::min(kMostCandidates, turns_.size()));
    ParallelFor(clusters.size(), [&](int i) {
      clusters[i] = Around(Around(turns_[i].front().rotation).mean);
      return absl::OkStatus();
    }).IgnoreError();
    std::vector<double> density(turns_.size(), 1);
    for (double evidence = 0, first_mass = 0;;) {
      const Cluster* best = nullptr;
      double best_nats = kFrameNats, best_share = 0;
      for (const Cluster& cluster : clusters) {
        for (const double share : {0.03, 0.1, 0.3, 0.9}) {
          double nats = 0;
          for (size_t i = 0; i < density.size(); ++i) {
            nats += std::log(1 - share + share * cluster.likelihood[i] / density[i]);
          }
          if (nats > best_nats) best = &cluster, best_nats = nats, best_share = share;
        }
      }
      if (best == nullptr) return evidence;
      evidence += best_nats;
      const Cluster taken = Around(best->mean);
      for (size_t i = 0; i < density.size(); ++i) {
        density[i] = std::lerp(density[i], taken.likelihood[i], best_share);
      }
      const double mass = std::reduce(taken.likelihood.begin(), taken.likelihood.end());
      if (chosen.empty()) first_mass = mass;
      if (mass >= kRarestMate * first_mass) chosen.push_back(taken.mean);
      // Those that explain the same particles are the same frame, or a symmetry mate of it.
      std::erase_if(clusters, [&](const Cluster& other) { return Overlap(taken, other) > 0.4; });
    }
  }

 private:
  struct Turn {
    Rotation rotation;
    float weight;
  };
  struct Cluster {
    Rotation mean;
    std::vector<double> likelihood;  // Per particle.
  };

  static double Overlap(const Cluster& a, const Cluster& b) {
    const auto dot = [](const Cluster& p, const Cluster& q) {
      return std::inner_product(p.likelihood.begin(), p.likelihood.end(), q.likelihood.begin(),
                                0.0);
    };
    return dot(a, b) / std::sqrt(dot(a, a) * dot(b, b));
  }

  Cluster Around(const Rotation& centre) const {
    constexpr float kVariance = kFrameSigmaRadians * kFrameSigmaRadians;
    const float peak = 2 * std::sqrt(2 * kPi) / (kVariance * kFrameSigmaRadians);
    Cluster cluster{centre, std::vector<double>(turns_.size())};
    float total = 0;
    for (size_t i = 0; i < turns_.size(); ++i) {
      for (const auto& [rotation, weight] : turns_[i]) {
        const float distance2 = SquaredDistance(rotation, centre);
        if (distance2 > 25 * kVariance) continue;
        const float kernel = std::exp(-distance2 / (2 * kVariance));
        cluster.likelihood[i] += weight * peak * kernel;
        total += kernel;
        cluster.mean = Blend(cluster.mean, rotation, kernel / total);
      }
    }
    cluster.mean = NearestRotation(cluster.mean);
    return cluster;
  }

  std::vector<std::vector<Turn>> turns_;
};

}  // namespace

std::optional<std::vector<float>> FitViews(std::span<const ParticleDraws> particles,
                                           std::span<const float> present,
                                           std::span<const Rotation> group) {
  if (particles.size() < 2) return std::nullopt;
  const size_t draws = std::max<size_t>(1, kViewsPerParticle / group.size());
  const size_t each = draws * group.size();
  std::vector<Vector3> views;
  for (const ParticleDraws& particle : particles) {
    for (const Hypothesis& draw : std::span(particle).first(draws)) {
      for (const Rotation& member : group) views.push_back(member * RotationOf(draw.pose).z);
    }
  }
  std::vector<Densities> gains(particles.size());
  ParallelFor(particles.size(), [&](int index) {
    const std::span<const Vector3> own = std::span(views).subspan(index * each, each);
    for (size_t draw = 0; draw < draws; ++draw) {
      const Vector3& view = own[draw * group.size()];
      const Densities all = KernelSums(views, view), self = KernelSums(own, view);
      for (int kernel = 0; kernel < kKernels; ++kernel) {
        gains[index][kernel] += ViewDensity(all[kernel] - self[kernel], views.size() - each) /
                                (draws * std::exp(ViewTable::LogDensity(present, view)));
      }
    }
    return absl::OkStatus();
  }).IgnoreError();
  std::array<double, kKernels> nats{};
  for (const Densities& gain : gains) {
    for (int kernel = 0; kernel < kKernels; ++kernel) nats[kernel] += std::log(gain[kernel]);
  }
  const int best = std::ranges::max_element(nats) - nats.begin();
  if (nats[best] < kSignificantNats) return std::nullopt;
  std::vector<float> table(ViewTable::kSize);
  for (int index = 0; index < ViewTable::kSize; ++index) {
    table[index] =
        std::log(ViewDensity(KernelSums(views, ViewTable::ViewAt(index))[best], views.size()));
  }
  return table;
}

// Least squares: an origin is the point's projection, plus a centring error.
std::optional<Centring> FitOrigin(std::span<const ParticleDraws> particles,
                                  std::span<const Rotation> group) {
  Rotation normal;  // Starting from the identity steadies an axis that no view shows.
  Vector3 moment;
  double squares = 0;
  for (const ParticleDraws& particle : particles) {
    const Pose& pose = particle.front().pose;
    const Rotation rotation = RotationOf(pose);
    for (const auto& [axis, origin] : {std::pair(rotation.x, pose.origin_x_angstrom),
                                       std::pair(rotation.y, pose.origin_y_angstrom)}) {
      normal = {normal.x + axis * axis.x, normal.y + axis * axis.y, normal.z + axis * axis.z};
      moment = moment + axis * origin;
      squares += origin * origin;
    }
  }
  const Vector3 fitted = InverseTransposed(normal) * moment;
  Vector3 point;  // On every symmetry axis.
  for (const Rotation& member : group) point = point + member * fitted * (1.0F / group.size());
  const double explained = Dot(point, normal * point);
  const double variance = (squares - explained) / (2 * particles.size());
  if (explained < 2 * kSignificantNats * variance || particles.size() < 8 ||
      Dot(point, point) < kLeastMoveAngstrom * kLeastMoveAngstrom) {
    return std::nullopt;
  }
  return Centring{point, std::sqrt(std::max(variance, 0.0))};
}

Frames FitFrames(std::span<const ParticleDraws> particles, std::span<const Pose> table_poses,
                 std::span<const float> view_prior, std::span<const Rotation> group) {
  Frames best;
  double best_evidence = 0;
  for (const bool mirrored : {false, true}) {
    Frames frames{mirrored};
    const double evidence =
        Turns(particles, table_poses, mirrored, view_prior, group).Select(frames.turns);
    if (evidence > best_evidence) best = frames, best_evidence = evidence;
  }
  return best;
}

}  // namespace thaw::likelihood
