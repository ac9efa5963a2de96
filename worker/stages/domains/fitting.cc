// The reference is a cloud in parts: the domains, and the rest. It is fitted to a map in three
// steps.
//
// 1. On coarse clouds, several searches alternate a transport with a fit of the parts to where
//    their mass went. The one that ends with the most mass matched is kept.
// 2. Fine clouds repeat that at short range. Those of a domain's points that find too little
//    density fade, so that an incomplete domain does not help itself to its neighbours.
// 3. A transport to the voxels themselves says what share of each came from each domain.
//
// If the map has more or less than the reference, each domain is also sought by its shape
// (placement.h), and that result is taken where it is clearly better.

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "worker/compute/kmeans.h"
#include "worker/compute/sinkhorn.h"
#include "worker/stages/domains/deformation.h"
#include "worker/stages/domains/placement.h"

namespace thaw::domains {
namespace {

constexpr int kLeastPartPoints = 24;
constexpr int kCoarsening = 3;  // Fine points to each coarse one.
// The widths of the patches that move rigidly, in the molecule's radii of gyration.
constexpr float kDomainPatch = 0.4F;
constexpr float kRestPatch = 0.25F;
constexpr int kStepIterations = 10;  // Sinkhorn need not converge, as the next step carries on.
// A transport shows only a part of the way that is left, so each step goes further than it says.
constexpr float kStride = 1.6F;
// A domain of which less than this share is found is taken to be absent.
constexpr float kLeastMass = 0.15F;

enum class Freedom {
  kDomains,  // Each is rigid, and the rest stays where it is.
  kRigid,    // So is the rest.
  kSupple,   // All parts bend.
  kFading,   // They also fade.
};

// A run of alternations, over which the transport's lengths change geometrically.
struct Phase {
  Freedom freedom;
  int steps;
  float first_blur, last_blur;    // √ε, in the clouds' spacings.
  float first_reach, last_reach;  // √ρ, likewise.
};

// Balanced transport sees a domain at any distance, but is misled by mass that one map lacks.
constexpr float kAny = INFINITY;
constexpr Phase kFar{Freedom::kDomains, 12, 1.5F, 0.8F, kAny, kAny};
constexpr Phase kFarTogether{Freedom::kRigid, 12, 1.5F, 0.8F, kAny, kAny};
constexpr Phase kFarSupple{Freedom::kSupple, 12, 1, 0.8F, kAny, kAny};
constexpr Phase kNear{Freedom::kDomains, 12, 1.5F, 0.8F, 2, 2};
constexpr Phase kClosing{Freedom::kRigid, 10, 0.8F, 0.7F, 3, 1.2F};
constexpr Phase kSettling{Freedom::kSupple, 8, 0.7F, 0.7F, 2, 1.2F};
constexpr Phase kFine{Freedom::kFading, 10, 0.8F, 0.6F, 1.5F, 1};

constexpr std::array kSearches = {std::array{kFar, kClosing, kSettling},
                                  std::array{kNear, kClosing, kSettling},
                                  std::array{kFarTogether, kFarSupple, kSettling}};

// For √ε and √ρ, to within 1% of the mass.
TransportTerms RoughTerms(float blur, float reach, int iterations) {
  return {blur * blur, reach * reach, 0.01F, iterations};
}

// The share of its weight that each point sends or receives, over the usual share.
std::vector<float> Matched(const PointSet& points, const float* transported) {
  std::vector<float> ratios(points.size());
  for (int i = 0; i < points.size(); ++i) ratios[i] = transported[i] / points.weights()[i];
  // Above the median, so that it holds even if half of the molecule is missing.
  std::vector<float> sorted = ratios;
  const auto usual = sorted.begin() + std::ssize(sorted) * 2 / 3;
  std::nth_element(sorted.begin(), usual, sorted.end());
  for (float& ratio : ratios) ratio /= std::max(*usual, 1e-3F);
  return ratios;
}

// From 0 for a point without a counterpart to 1 for a point with one.
float Presence(float matched) { return std::clamp((matched - 0.15F) / 0.3F, 0.0F, 1.0F); }

// Each point lies in one part.
struct Model {
  int domains() const { return parts.size() - 1; }

  PointSet cloud;
  std::vector<PointSet> parts;
  std::vector<int> starts{0};  // Of each part in the cloud, and then its end.
  float spacing = 0;
};

PointSet PartOf(const PointSet& voxels, std::span<const float> shares) {
  const auto counts = [](float share) { return share > 0.01F; };
  PointSet part(3, std::ranges::count_if(shares, counts));
  for (int i = 0, next = 0; i < voxels.size(); ++i) {
    if (!counts(shares[i])) continue;
    part.Copy(next, voxels, i);
    part.weights()[next++] *= shares[i];
  }
  return part;
}

Model ModelOf(const MarkedMap& reference, const TransferSettings& settings, int count,
              Random& random) {
  const PointSet& voxels = reference.map.voxels;
  Model model{.spacing = Spacing(reference.map, count)};
  const auto add_part = [&](std::span<const float> shares) {
    const PointSet part = PartOf(voxels, shares);
    const int points = std::max<int>(kLeastPartPoints, count * part.TotalWeight());
    model.parts.push_back(part.size() == 0 ? part : settings.cloud(part, points, random));
    model.starts.push_back(model.starts.back() + model.parts.back().size());
  };
  std::vector<float> rest(voxels.size(), 1);
  for (const std::vector<float>& shares : reference.shares) {
    add_part(shares);
    for (int i = 0; i < voxels.size(); ++i) rest[i] -= shares[i];
  }
  add_part(rest);

  model.cloud = PointSet(3, model.starts.back());
  int next = 0;
  for (const PointSet& part : model.parts) {
    for (int i = 0; i < part.size(); ++i) model.cloud.Copy(next++, part, i);
  }
  const double total = model.cloud.TotalWeight();
  for (int i = 0; i < model.cloud.size(); ++i) model.cloud.weights()[i] /= total;
  return model;
}

Deformation Motions(const Model& model, float radius_angstrom) {
  std::vector<float> widths(model.parts.size(), kDomainPatch * radius_angstrom);
  widths.back() = kRestPatch * radius_angstrom;
  return {model.cloud, model.starts, widths};
}

struct Fit {
  PointSet moved;
  double matched = -INFINITY;  // The mass that the last transport moved.
};

void Fade(const Model& model, const PointSet& before, const PointSet& goals, PointSet& after) {
  const std::vector<float> matched = Matched(before, goals.weights());
  for (int i = 0; i < model.starts[model.domains()]; ++i) {
    const float full = model.cloud.weights()[i];
    // Cubed, since a transport of short reach shows only a part of any shortfall.
    const float found = matched[i] * matched[i] * matched[i];
    after.weights()[i] = std::clamp(found * before.weights()[i], full / 20, full);
  }
}

class Fitting : public Carrier {
 public:
  Fitting(const MarkedMap& reference, const TransferSettings& settings, Random random)
      : settings_(settings),
        radius_angstrom_(std::max(PrincipalAxesOf(reference.map.voxels).radius,
                                  reference.map.grid.voxel_angstrom)),
        coarse_(ModelOf(reference, settings, settings.points / kCoarsening, random)),
        fine_(ModelOf(reference, settings, settings.points, random)),
        rigid_(Motions(coarse_, INFINITY)),
        supple_(Motions(coarse_, radius_angstrom_)),
        fine_supple_(Motions(fine_, radius_angstrom_)),
        placer_(reference) {
    for (size_t part = 0; part < fine_.parts.size(); ++part) {
      for (const int label : NearestCentres(fine_.parts[part], coarse_.parts[part]).labels) {
        coarse_of_fine_.push_back(coarse_.starts[part] + label);
      }
    }
  }

  std::vector<std::vector<float>> Carry(const CleanMap& map) const override {
    Random random = settings_.MapRandom();
    const PointSet target = settings_.cloud(map.voxels, settings_.points, random);
    const Fit coarse = BestSearch(settings_.cloud(target, settings_.points / kCoarsening, random));
    PointSet goals = fine_.cloud;
    for (int i = 0; i < goals.size(); ++i) {
      goals.SetPosition(i, coarse.moved.Position(coarse_of_fine_[i]));
    }
    Fit fit{fine_supple_.Fit(goals)};
    Alternate(kFine, target, fit);
    std::vector<std::vector<float>> masks = ShareOut(fit.moved, map);

    const Placer::Remainder remainder = placer_.RemainderOf(map);
    for (int domain = 0; domain < fine_.domains() && !remainder.is_balanced; ++domain) {
      const PointSet& before = fine_.parts[domain];
      PointSet after = before;
      for (int i = 0; i < after.size(); ++i) after.Copy(i, fit.moved, fine_.starts[domain] + i);
      if (auto mask = placer_.BetterMask(domain, map, remainder, before, after, random))
        masks[domain] = *std::move(mask);
    }
    return masks;
  }

 private:
  void Alternate(const Phase& phase, const PointSet& target, Fit& fit) const {
    const bool fine = phase.freedom == Freedom::kFading;
    const Model& model = fine ? fine_ : coarse_;
    const Deformation& motions =
        fine ? fine_supple_ : (phase.freedom == Freedom::kSupple ? supple_ : rigid_);
    const int moving =
        phase.freedom == Freedom::kDomains ? model.starts[model.domains()] : model.cloud.size();
    Transport transport(target);
    for (int step = 0; step < phase.steps; ++step) {
      const float time = step / (phase.steps - 1.0F);
      const auto now = [&](float first, float last) {
        return model.spacing * std::pow(first, 1 - time) * std::pow(last, time);
      };
      transport.Solve(fit.moved,
                      RoughTerms(now(phase.first_blur, phase.last_blur),
                                 now(phase.first_reach, phase.last_reach), kStepIterations));
      PointSet goals = transport.Barycentres();
      fit.matched = goals.TotalWeight();
      for (int i = 0; i < goals.size(); ++i) {
        const Vector3 from = fit.moved.Position(i);
        goals.SetPosition(i, i < moving ? from + (goals.Position(i) - from) * kStride : from);
      }
      PointSet moved = motions.Fit(goals);
      if (fine) Fade(model, fit.moved, goals, moved);
      fit.moved = std::move(moved);
    }
  }

  Fit BestSearch(const PointSet& target) const {
    Fit best{coarse_.cloud};
    for (const auto& search : kSearches) {
      Fit fit{coarse_.cloud};
      for (const Phase& phase : search) Alternate(phase, target, fit);
      if (fit.matched > best.matched) best = std::move(fit);
    }
    return best;
  }

  std::vector<std::vector<float>> ShareOut(const PointSet& moved, const CleanMap& map) const {
    Transport transport(map.voxels);
    transport.Solve(moved, RoughTerms(kFine.last_blur * fine_.spacing,
                                      kFine.last_reach * fine_.spacing, 2 * kStepIterations));
    const AlignedVector<float> total = transport.Received();
    const std::vector<float> matched = Matched(map.voxels, total.data());
    std::vector<std::vector<float>> masks;
    for (int domain = 0; domain < fine_.domains(); ++domain) {
      AlignedVector<float> mass =
          transport.Received(fine_.starts[domain], fine_.starts[domain + 1]);
      for (int j = 0; j < map.voxels.size(); ++j) {
        const float share = mass[j] > 0 ? mass[j] / total[j] : 0;
        mass[j] = map.voxels.weights()[j] * Presence(matched[j]) * Belonging(share);
      }
      if (std::reduce(mass.begin(), mass.end()) < kLeastMass * fine_.parts[domain].TotalWeight()) {
        std::ranges::fill(mass, 0);
      }
      masks.push_back(map.OnGrid(mass));
    }
    return masks;
  }

  TransferSettings settings_;
  float radius_angstrom_;
  Model coarse_, fine_;
  Deformation rigid_, supple_, fine_supple_;
  Placer placer_;
  std::vector<int> coarse_of_fine_;  // The nearest in the same part.
};

}  // namespace

std::unique_ptr<Carrier> FittingCarrier(const MarkedMap& reference,
                                        const TransferSettings& settings) {
  return std::make_unique<Fitting>(reference, settings, settings.ReferenceRandom());
}

}  // namespace thaw::domains
