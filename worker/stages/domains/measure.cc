#include "worker/stages/domains/measure.h"

#include <algorithm>
#include <cmath>

#include "proto/domains.pb.h"
#include "worker/compute/sliced_wasserstein.h"
#include "worker/imaging/symmetry.h"
#include "worker/io/report/chart.h"
#include "worker/stages/domains/deformation.h"

namespace thaw::domains {
namespace {

constexpr int kPoints = 3000;
constexpr int kPaperPoints = 1000;
constexpr float kPaperEpsilonVoxels2 = 5;
constexpr int kPaperDirections = 50;  // The paper gives none; this is POT's default.

Vector3 Unit(const Vector3& v) { return v * (1 / std::sqrt(Dot(v, v))); }

std::vector<Vector3> RandomDirections(uint64_t seed) {
  Random random(seed, -1);
  const auto normal = [&] { return static_cast<float>(random.Normal()); };
  std::vector<Vector3> directions(kPaperDirections);
  for (Vector3& direction : directions) direction = Unit({normal(), normal(), normal()});
  return directions;
}

double EffectiveVolume(const CleanMap& map) {
  double squares = 0;
  for (int i = 0; i < map.voxels.size(); ++i) squares += std::pow(map.voxels.weights()[i], 2);
  return squares > 0 ? std::pow(map.grid.voxel_angstrom, 3) / squares : 0;
}

// The share of a map's mass that is more than a voxel from another's density, less `excused`.
float ShareApart(const CleanMap& map, std::span<const std::vector<float>> excused,
                 const CleanMap& other) {
  const std::vector<float> solid = other.OnGrid(std::vector<float>(other.cells.size(), 1));
  double apart = 0;
  for (int i = 0; i < map.voxels.size(); ++i) {
    const Vector3 place = other.grid.Place(map.voxels.Position(i));
    const auto near = [&](const Vector3& step) {
      return Interpolate(solid, other.grid.size, place + step) >= 0.5F ||
             Interpolate(solid, other.grid.size, place - step) >= 0.5F;
    };
    if (near({}) || near({1, 0, 0}) || near({0, 1, 0}) || near({0, 0, 1})) continue;
    float share = 1;
    for (const std::vector<float>& shares : excused) share -= shares[i];
    apart += share * map.voxels.weights()[i];
  }
  return apart;
}

// The molecule in grey and each domain in its colour, summed along an axis.
absl::StatusOr<std::string> Picture(const CleanMap& map,
                                    const std::vector<std::vector<float>>& masks, int axis) {
  const int size = map.grid.size;
  const auto project = [&](std::span<const float> values) {
    std::vector<float> sums(size * size);
    for (int z = 0, cell = 0; z < size; ++z) {
      for (int y = 0; y < size; ++y) {
        float* row = &sums[(size - 1 - (axis == 2 ? y : z)) * size];
        for (int x = 0; x < size; ++x) row[x] += values[cell++];
      }
    }
    const float top = std::max(std::ranges::max(sums), 1e-30F);
    for (float& sum : sums) sum /= top;
    return sums;
  };
  std::vector<float> channels;
  for (const float sum : project(map.OnGrid({map.voxels.weights(), map.cells.size()}))) {
    channels.insert(channels.end(), 3, 0.97F - 0.55F * std::sqrt(sum));
  }
  for (size_t domain = 0; domain < masks.size(); ++domain) {
    const std::array<float, 3> colour = report::PaletteColour(domain);
    const std::vector<float> cover = project(masks[domain]);
    for (size_t i = 0; i < channels.size(); ++i) {
      channels[i] += std::min(0.9F, 1.6F * cover[i / 3]) * (colour[i % 3] - channels[i]);
    }
  }
  return report::ColourPng(channels, size);
}

// The domain's part of the map, in the map's own voxels and units.
std::vector<float> PartOfMap(const Volume& map, const CleanMap& clean,
                             std::span<const float> mask) {
  std::vector<float> shares(clean.cells.size());
  for (size_t i = 0; i < shares.size(); ++i) {
    shares[i] = mask[clean.cells[i]] / clean.voxels.weights()[i];
  }
  std::vector<float> part = Unbinned(clean.grid, clean.OnGrid(shares), map.size);
  for (size_t i = 0; i < part.size(); ++i) part[i] *= std::max(0.0F, map.values[i] - clean.solvent);
  return part;
}

}  // namespace

std::vector<Vector3> EvenDirections() {
  // Any start would do; the lines of this one lie well apart.
  const Vector3 start = Unit({0.0936F, 0.2215F, 0.9707F});
  const std::vector<Rotation> group = *PointGroup("I");
  std::vector<Vector3> directions(group.size());
  std::ranges::transform(group, directions.begin(), [&](const Rotation& r) { return r * start; });
  return directions;
}

Measurer::Measurer(const DomainTransferOptions& options, Marking marking)
    : marking_(std::move(marking)),
      cleaning_(CleaningOf(options)),
      paper_(options.preset() == DomainTransferOptions::PAPER),
      directions_(paper_ ? RandomDirections(options.seed()) : EvenDirections()),
      carriers_(options.repeats()) {
  const bool network =
      options.has_cloud() ? options.cloud() == DomainTransferOptions::NETWORK : paper_;
  TransferSettings settings{.cloud = network ? NetworkCloud : KMeansCloud,
                            .points = paper_ ? kPaperPoints : kPoints,
                            .seed = options.seed()};
  if (options.has_points()) settings.points = options.points();
  const float epsilon =
      options.has_regularisation() ? options.regularisation() : kPaperEpsilonVoxels2;
  for (; settings.repeat < options.repeats(); ++settings.repeat) {
    for (const MarkedMap& reference : marking_.references) {
      carriers_[settings.repeat].push_back(paper_ ? PublishedCarrier(reference, settings, epsilon)
                                                  : FittingCarrier(reference, settings));
    }
  }
}

absl::StatusOr<Measured> Measurer::operator()(const io::PlacedMap& map) const {
  const CleanMap clean = Clean(map.volume, cleaning_, Offset(map, marking_.frame));
  const size_t domains = marking_.names.size();
  Measured result{{.voxel_angstrom = clean.grid.voxel_angstrom,
                   .level = clean.level,
                   .domains = std::vector<DomainMeasure>(domains)}};
  Measure& measure = result.measure;
  measure.volume_angstrom3 = EffectiveVolume(clean);
  for (const MarkedMap& reference : marking_.references) {
    measure.missing = std::min(measure.missing, ShareApart(reference.map, reference.shares, clean));
    measure.extra = std::min(measure.extra, ShareApart(clean, {}, reference.map));
  }
  const auto quantiles_of = [&](const PointSet& cells) {
    return cells.size() == 0 ? std::vector<float>() : SlicedQuantiles(cells, directions_);
  };

  // The paper makes one mask, so its repeats serve only for the noise floor.
  const size_t averaged = paper_ ? 1 : carriers_.size();
  std::vector<std::vector<float>> masks(domains, std::vector<float>(clean.grid.cells()));
  std::vector<std::vector<std::vector<float>>> repeats(domains);
  for (size_t repeat = 0; repeat < carriers_.size() && !clean.cells.empty(); ++repeat) {
    size_t domain = 0;
    for (const std::unique_ptr<Carrier>& carrier : carriers_[repeat]) {
      for (const std::vector<float>& mask : carrier->Carry(clean)) {
        for (size_t i = 0; repeat < averaged && i < mask.size(); ++i) {
          masks[domain][i] += mask[i] / averaged;
        }
        repeats[domain++].push_back(quantiles_of(PositiveCells(clean.grid, mask)));
      }
    }
  }

  for (size_t domain = 0; domain < domains; ++domain) {
    Volume mask{map.volume.size, map.volume.voxel_angstrom,
                paper_ ? Unbinned(clean.grid, masks[domain], map.volume.size)
                       : PartOfMap(map.volume, clean, masks[domain])};
    for (float& value : mask.values) value *= paper_ ? clean.mass : 1;
    result.masks.push_back(io::EncodeMrcMap(mask, map.origin_angstrom));

    const std::vector<std::vector<float>>& each = repeats[domain];
    if (each.empty() || std::ranges::any_of(each, &std::vector<float>::empty)) continue;
    double squares = 0;
    for (size_t a = 0; a < each.size(); ++a) {
      for (size_t b = 0; b < a; ++b) squares += std::pow(SlicedDistance(each[a], each[b]), 2);
    }
    const PointSet cells = PositiveCells(clean.grid, masks[domain]);
    const PrincipalAxes shape = PrincipalAxesOf(cells);
    const Vector3 outward = shape.centre - PrincipalAxesOf(clean.voxels).centre;
    measure.domains[domain] = {.quantiles = quantiles_of(cells),
                               .noise_angstrom = std::sqrt(2.0F * static_cast<float>(squares) /
                                                           (each.size() * (each.size() - 1))),
                               .mass_share = static_cast<float>(cells.TotalWeight()),
                               .centre_angstrom = shape.centre,
                               .radius_angstrom = shape.radius,
                               .distance_angstrom = std::sqrt(Dot(outward, outward))};
  }
  for (const int axis : {1, 2}) {
    THAW_ASSIGN_OR_RETURN(measure.pictures.emplace_back(), Picture(clean, masks, axis));
  }
  return result;
}

}  // namespace thaw::domains
