#pragma once

// A toy spike: a stalk with three heads about the z axis, each of which can rise.

#include <array>
#include <numbers>
#include <string>
#include <vector>

#include "proto/domains.pb.h"
#include "tests/support/files.h"
#include "tests/support/local_job.h"
#include "worker/io/mrc.h"
#include "worker/io/npy.h"
#include "worker/stages/domains/clean.h"
#include "worker/stages/domains/deformation.h"
#include "worker/stages/domains/domains.h"

namespace thaw::domains {

inline constexpr Vector3 kRise{9, 0, 12};  // 15 Å.

using Beads = std::vector<Vector3>;

inline Beads Head(int head, float raised) {
  Beads beads = {{11, 0, 14}, {15, 3, 15}, {13, -3, 17}, {16, -1, 12}};
  for (Vector3& bead : beads) {
    bead = TurnAbout({0, 0, 1}, 2 * std::numbers::pi * head / 3) * (bead + kRise * raised);
  }
  return beads;
}

inline Beads Trimer(const std::array<float, 3>& raised, int stalk_levels = 6) {
  Beads beads;
  for (int head = 0; head < 3; ++head) {
    for (const Vector3& bead : Head(head, raised[head])) beads.push_back(bead);
    for (int level = 0; level < stalk_levels; ++level) {
      for (const float radius : {4.0F, 10.0F}) {
        beads.push_back(TurnAbout({0, 0, 1}, 2 * std::numbers::pi * head / 3 + 0.3 * level) *
                        Vector3{radius, 0, 4.0F - 6 * level});
      }
    }
  }
  return beads;
}

inline Volume MapOf(const Beads& beads, int size = 32, float voxel_angstrom = 3,
                    float width_angstrom = 3) {
  const float first = -0.5F * size * voxel_angstrom;
  const BinnedGrid grid{size, 1, voxel_angstrom, {first, first, first}};
  Volume map{size, voxel_angstrom, std::vector<float>(grid.cells())};
  for (const Vector3& bead : beads) AddGaussian(grid, bead, width_angstrom, 1, map.values);
  return map;
}

// A job on files in memory, with the closed trimer as its reference.
struct TrimerJob {
  explicit TrimerJob(int domains = 1) {
    transfer().set_points(600);
    transfer().add_reference(Add("reference.mrc", MapOf(Trimer({0, 0, 0}))));
    for (int head = 0; head < domains; ++head) {
      transfer().add_mask(Add(std::string(1, 'A' + head) + ".mrc", MapOf(Head(head, 0))));
    }
  }

  DomainTransferOptions& transfer() { return *options.mutable_transfer(); }
  std::string Add(const std::string& name, const Volume& map) {
    settings.files[name] = io::EncodeMrcMap(map);
    return name;
  }
  void AddMap(const std::string& name, const Volume& map) { transfer().add_maps(Add(name, map)); }

  absl::StatusOr<LocalJobResult> Run() const {
    Registry registry;
    RegisterDomains(registry);
    return RunLocalJob(registry, "domains", options, settings);
  }

  DomainsOptions options;
  LocalJobSettings settings;
};

inline std::vector<double> ArrayIn(const LocalJobResult& result, const std::string& name) {
  return Must(io::ReadNpy(*io::FileFromString(name, result.files.at(name)))).values;
}

}  // namespace thaw::domains
