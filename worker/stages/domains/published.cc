#include <cmath>

#include "worker/compute/kmeans.h"
#include "worker/compute/sinkhorn.h"
#include "worker/stages/domains/transfer.h"

namespace thaw::domains {
namespace {

class Published : public Carrier {
 public:
  Published(const MarkedMap& reference, const TransferSettings& settings, float epsilon_voxels2)
      : settings_(settings),
        epsilon_(epsilon_voxels2 * std::pow(reference.map.grid.voxel_angstrom, 2)) {
    Random random = settings.ReferenceRandom();
    cloud_ = settings.cloud(reference.map.voxels, settings.points, random);
    const std::vector<int> voxel = NearestCentres(cloud_, reference.map.voxels).labels;
    for (const std::vector<float>& shares : reference.shares) {
      std::vector<int>& members = members_.emplace_back();
      for (int i = 0; i < cloud_.size(); ++i) {
        if (shares[voxel[i]] >= 0.5F) members.push_back(i);
      }
    }
  }

  std::vector<std::vector<float>> Carry(const CleanMap& map) const override {
    Random random = settings_.MapRandom();
    const PointSet target = settings_.cloud(map.voxels, settings_.points, random);
    Transport transport(target);
    transport.Anneal(cloud_, {.epsilon = epsilon_});
    std::vector<std::vector<float>> masks;
    for (const std::vector<int>& members : members_) {
      std::vector<float>& mask = masks.emplace_back(map.grid.cells());
      for (const int i : members) {
        AddGaussian(map.grid, target.Position(transport.LikeliestTarget(i)),
                    map.grid.voxel_angstrom, cloud_.weights()[i], mask);
      }
    }
    return masks;
  }

 private:
  TransferSettings settings_;
  float epsilon_;
  PointSet cloud_;
  std::vector<std::vector<int>> members_;  // By domain.
};

}  // namespace

std::unique_ptr<Carrier> PublishedCarrier(const MarkedMap& reference,
                                          const TransferSettings& settings, float epsilon_voxels2) {
  return std::make_unique<Published>(reference, settings, epsilon_voxels2);
}

}  // namespace thaw::domains
