#include "worker/stages/likelihood/search_plan.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "proto/status_macros.h"
#include "worker/compute/cpu/image_filter.h"
#include "worker/compute/cpu/slices.h"
#include "worker/compute/parallel.h"
#include "worker/compute/search/tolerances.h"
#include "worker/imaging/harmonic_bank.h"
#include "worker/imaging/matched_filter.h"
#include "worker/imaging/symmetry.h"

namespace thaw::likelihood {
namespace {

using OwnedSpace = search::Tables<search::Owned>;

// No shift beyond this share of the box is searched.
constexpr double kFarthestShift = 0.25;
// The first level's band, as the phase across the lever.
constexpr double kCoarsePhase = 8.5;
// The last level may use this much more band than its spacing can follow.
constexpr double kLastStretch = 1.45;
// A group's models correlate at least this well with its first, in the first level's band.
constexpr double kGroupCorrelation = 0.6;
// A first level with more than the modest number of cells gives up some of its band, down to this
// share; one with more than the most gives up as much as it must.
constexpr double kModestCoarseCells = 6e5;
constexpr double kLeanestCoarseShare = 0.82;
constexpr double kMostCoarseCells = 6e6;
// Views whose weight in the asymmetric unit is below this share are not searched.
constexpr double kSmallestViewShare = 0.005;
// What the frontiers of one image may hold between them, and the least that one is given.
constexpr double kMostCells = 2e6;
constexpr double kFewestCells = 2e4;

// Evenly spread orientations, from which the models' statistics are taken.
std::vector<Rotation> SampleRotations() {
  constexpr int kCount = 24;
  std::vector<Rotation> rotations;
  rotations.reserve(kCount);
  for (int i = 0; i < kCount; ++i) {
    rotations.push_back(
        RotationOf({137.508 * i, Degrees(std::acos((i + 0.5) / kCount)), 97.0 * i}));
  }
  return rotations;
}

struct Spectra {
  std::vector<float> power;
  std::vector<float> turn_power;
  std::vector<float> anisotropic_power;  // The part that depends on the orientation.
};

Spectra MeasureSpectra(const ModelBlock& block, const FrequencyLattice& lattice,
                       double turn_radians) {
  const std::vector<float> zeros(lattice.frequencies.x.size());
  Spectra spectra{zeros, zeros, zeros};
  std::vector<float> mean = zeros;
  const std::vector<Rotation> rotations = SampleRotations();
  const double share = 1.0 / (rotations.size() * block.model_count);
  const double turn = Degrees(turn_radians);
  const std::array<Pose, 3> turns = {{{turn, 0, 0}, {0, turn, 0}, {90, turn, -90}}};
  for (size_t r = 0; r < rotations.size(); ++r) {
    const auto cut = [&](const Rotation& rotation) {
      return block.projector.Cut(lattice.frequencies, lattice.chunks(), rotation);
    };
    const SliceValues slice = cut(rotations[r]);
    const SliceValues turned = cut(RotationOf(turns[r % 3]) * rotations[r]);
    for (size_t i = 0; i < zeros.size(); ++i) {
      for (int lane = 0; lane < block.model_count; ++lane) {
        const std::complex<double> value(slice.real[i][lane], slice.imaginary[i][lane]);
        const std::complex<double> moved(turned.real[i][lane], turned.imaginary[i][lane]);
        spectra.power[i] += share * std::norm(value);
        spectra.turn_power[i] += share * std::norm((moved - value) / turn_radians);
        mean[i] += share * value.real();
      }
    }
  }
  for (size_t i = 0; i < zeros.size(); ++i) {
    spectra.anisotropic_power[i] = spectra.power[i] - mean[i] * mean[i];
  }
  return spectra;
}

// A round molecule shows its orientation only in its detail, so its first level needs more of it.
double BandWithOrientation(const Survey& survey, const FrequencyLattice& lattice,
                           const Spectra& spectra, std::span<const float> weight) {
  const double total =
      std::inner_product(weight.begin(), weight.end(), spectra.anisotropic_power.begin(), 0.0);
  size_t point = 0;
  for (double sum = 0; point + 1 < weight.size() && sum < 0.4 * total; ++point) {
    sum += weight[point] * spectra.anisotropic_power[point];
  }
  const double band = lattice.Magnitude(point);
  return std::clamp(band, CoarseBand(survey), 2 * CoarseBand(survey));
}

void AddGroups(const ModelBlock& block, int block_index, const FrequencyLattice& lattice,
               std::span<const float> weight, OwnedSpace& space) {
  std::vector<SliceValues> slices;
  for (const Rotation& rotation : SampleRotations()) {
    slices.push_back(block.projector.Cut(lattice.frequencies, space.first_chunks, rotation));
  }
  const auto product = [&](int a, int b) {
    double sum = 0;
    for (const auto& [real, imaginary] : slices) {
      for (size_t i = 0; i < real.size(); ++i) {
        sum += double{weight[i]} * (real[i][a] * real[i][b] + imaginary[i][a] * imaginary[i][b]);
      }
    }
    return sum;
  };
  for (int lane = 0, first = 0; lane < block.model_count; ++lane) {
    if (lane == 0 || product(first, lane) < kGroupCorrelation * std::sqrt(product(first, first) *
                                                                          product(lane, lane))) {
      first = lane;
      space.groups.push_back({block_index, block.first_model, first, first, block.offsets});
    }
    space.groups.back().end_lane = lane + 1;
  }
  for (search::Group& group : space.groups) {
    if (group.block != block_index) continue;
    std::array<double, kLanes> with_sum{};
    for (int a = group.first_lane; a < group.end_lane; ++a) {
      for (int b = group.first_lane; b < group.end_lane; ++b) with_sum[a] += product(a, b);
    }
    const double sum2 = std::reduce(with_sum.begin(), with_sum.end(), 0.0);
    for (int a = group.first_lane; a < group.end_lane; ++a) {
      group.mismatch =
          std::max<float>(group.mismatch, 1 - with_sum[a] * with_sum[a] / (sum2 * product(a, a)));
    }
  }
}

// The shift prior, widened by the moves that centred the models.
ShiftPrior WidenedPrior(ShiftPrior prior, std::span<const ModelBlock> blocks) {
  double largest = 0;
  for (const ModelBlock& block : blocks) {
    double variance = 0;
    for (const Lanes& axis : {block.offsets.x, block.offsets.y, block.offsets.z}) {
      for (const float offset : axis) variance += offset * offset / (3 * block.model_count);
    }
    largest = std::max(largest, variance);
  }
  prior.scale_angstrom = std::sqrt(prior.scale_angstrom * prior.scale_angstrom + largest);
  return prior;
}

void LayFirstLevel(double band_per_angstrom, const std::vector<Rotation>& group,
                   const ShiftPrior& prior, double reach_angstrom, OwnedSpace& space) {
  double spacing = space.SpacingForBand(band_per_angstrom);
  const double shift_spacing =
      1 / std::hypot(1 / space.ShiftSpacingFor(spacing), 1 / (2 * prior.scale_angstrom));
  if (space.is_local()) spacing = std::min(spacing, 1.5 * space.local_sigma_radians);
  const RotationLattice rotations(spacing);
  space.first_level = {rotations, static_cast<float>(shift_spacing)};
  space.first_chunks = ChunksCovering(space.kx, space.ky, band_per_angstrom);

  space.first_shifts.clear();
  const double reach = std::max(1.5, reach_angstrom / shift_spacing);
  for (int16_t y = -reach, last = reach; y <= last; ++y) {
    for (int16_t x = -last; x <= last; ++x) {
      if (std::hypot(x, y) <= reach) space.first_shifts.push_back({x, y});
    }
  }
  space.first_views.clear();
  if (space.is_local()) return;
  const AsymmetricUnit unit(group, 0.4 * spacing);
  space.unit_centres = unit.centres;
  space.unit_steepness = unit.steepness;
  for (int ring = 0; ring < rotations.rings(); ++ring) {
    for (int view = 0; view < rotations.ViewsOn(ring); ++view) {
      const double weight = unit.Weight(rotations.ViewOf({ring, view}).z);
      if (weight > kSmallestViewShare * group.size()) space.first_views.push_back({ring, view});
    }
  }
}

void LayLadder(double last_spacing_radians, OwnedSpace& space) {
  const double first = space.first_level.rotations.spacing_radians();
  const double ratio = last_spacing_radians / first;
  const int splits = std::max(0.0, std::ceil(-std::log2(ratio) - 0.3));
  for (int split = 0; split <= splits; ++split) {
    space.ladder.emplace_back(first * std::pow(ratio, split / std::max<double>(splits, 1)));
  }
}

search::Counts Capacity(const OwnedSpace& space, const search::Tolerances& tolerances) {
  const int cells = std::max(
      kFewestCells, std::min<double>(tolerances.most_cells, kMostCells / space.groups.size()));
  search::Counts capacity{cells / 12, cells / 3, cells};
  if (!space.is_local()) return capacity;
  // Whole cells may stand out of the prior's reach by about a step.
  const RotationLattice& lattice = space.first_level.rotations;
  const double reach =
      std::min(kPi, search::kLocalReach * space.local_sigma_radians + lattice.spacing_radians());
  const double views = 1.05 * 4 / kPi * lattice.rings() * lattice.rings();
  const int mates = space.mates.size();
  const int orientations = mates * views * lattice.turns() * (reach - std::sin(reach)) / kPi;
  return {std::max<int>(capacity.views, mates * views * (1 - std::cos(reach)) / 2),
          std::max(capacity.orientations, orientations),
          std::max<int>(cells, orientations * space.first_shifts.size())};
}

absl::StatusOr<std::vector<search::HarmonicBank>> BuildBanks(
    const OwnedSpace& space, const Survey& survey, std::span<const ModelBlock> blocks,
    const FrequencyLattice& lattice, const ShiftPrior& prior, AlignedVector<float> weight) {
  const RotationLattice& rotations = space.first_level.rotations;
  BankDesign design{.chunks = space.first_chunks,
                    .radius_angstrom = survey.radius_angstrom,
                    .turns = rotations.turns(),
                    .typical_weight = std::move(weight)};
  for (const RotationLattice::Point& view : space.first_views) {
    const Rotation& rotation = design.views.emplace_back(rotations.ViewOf(view));
    design.view_log_weights.push_back(
        std::log(rotations.Weight(view.ring) * space.ViewDensity(rotation.z)));
  }
  const float step = space.first_level.shift_spacing_angstrom;
  for (const auto [x, y] : space.first_shifts) {
    design.shifts.push_back({x * step, y * step});
    design.shift_log_weights.push_back(prior.LogDensity((x * x + y * y) * step * step) +
                                       2 * std::log(step));
  }
  std::vector<search::HarmonicBank> banks(space.groups.size());
  THAW_RETURN_IF_ERROR(ParallelFor(banks.size(), [&](int index) {
    const search::Group& group = space.groups[index];
    Lanes mixture{};
    std::fill(mixture.begin() + group.first_lane, mixture.begin() + group.end_lane,
              1.0F / (group.end_lane - group.first_lane));
    banks[index] = BuildHarmonicBank(blocks[group.block].projector, mixture, lattice, design);
    return absl::OkStatus();
  }));
  return banks;
}

absl::StatusOr<std::vector<Rotation>> Mates(const Settings& settings, const Frames& frames) {
  THAW_ASSIGN_OR_RETURN(std::vector<Rotation> mates, PointGroup(settings.pseudo_symmetry));
  if (frames.turns.empty()) return mates;
  if (mates.size() == 1) return frames.turns;
  for (Rotation& mate : mates) mate = mate * frames.turns.front();
  return mates;
}

AlignedVector<float> TypicalWeight(const MatchedFilter& filter, double b_factor_angstrom2) {
  const Ctf typical{.defocus_u_angstrom = 15000,
                    .defocus_v_angstrom = 15000,
                    .b_factor_angstrom2 = b_factor_angstrom2};
  const FilteredImage image =
      cpu::ImageFilter(filter.tables).Apply(HalfSpectrum(filter.tables.image_size), typical);
  return cpu::SampleImage(image, filter.lattice.frequencies).weight;
}

}  // namespace

double CoarseBand(const Survey& survey) {
  return std::min(kCoarsePhase / (2 * kPi * survey.lever_angstrom),
                  survey.highest_band_per_angstrom);
}

absl::StatusOr<search::Plan> PlanSearch(const Settings& settings, const Calibration& calibration,
                                        const Survey& survey, std::span<const ModelBlock> blocks,
                                        double cache_bytes) {
  THAW_ASSIGN_OR_RETURN(const std::vector<Rotation> group, PointGroup(settings.symmetry));
  const search::Tolerances tolerances(settings.effort);
  const double full_band = 1 / calibration.band_limit_angstrom;
  const ShiftPrior prior{calibration.shift_scale_angstrom, calibration.shift_degrees_of_freedom};
  const ShiftPrior widened = WidenedPrior(prior, blocks);
  const double reach = std::min(widened.ReachAngstrom(tolerances.shift_tail),
                                kFarthestShift * settings.box_pixels * settings.pixel_angstrom);
  const MatchedFilter filter(
      settings.box_pixels, settings.pixel_angstrom,
      settings.as_bioem ? std::vector<double>{1} : calibration.noise_spectrum,
      tolerances.window_factor * 2 * (survey.radius_angstrom + reach), full_band);
  const FrequencyLattice& lattice = filter.lattice;
  search::Plan plan{.filter = filter.tables,
                    .contrast_sign = calibration.contrast_sign,
                    .cache_bytes = cache_bytes};

  OwnedSpace& space = plan.tables;
  std::ranges::copy(calibration.contrast, space.contrast.begin());
  space.shift_prior = prior;
  space.local_sigma_radians = Radians(settings.local_sigma_degrees.value_or(0));
  THAW_ASSIGN_OR_RETURN(space.mates, Mates(settings, calibration.frames));
  space.view_prior = calibration.view_prior;
  if (settings.as_bioem) space.bioem_pixels = settings.box_pixels * settings.box_pixels;
  plan.filter.by_variance = settings.as_bioem;
  space.lever_angstrom = survey.lever_angstrom;
  space.model_count = blocks.back().first_model + blocks.back().model_count;
  space.kx.assign(lattice.frequencies.x.begin(), lattice.frequencies.x.end());
  space.ky.assign(lattice.frequencies.y.begin(), lattice.frequencies.y.end());
  space.area.assign(lattice.frequencies.area.begin(), lattice.frequencies.area.end());
  const Spectra spectra =
      MeasureSpectra(blocks[blocks.size() / 2], lattice, space.SpacingForBand(full_band) / 2);
  space.power = spectra.power;
  space.turn_power = spectra.turn_power;

  const AlignedVector<float> weight = TypicalWeight(filter, calibration.b_factor_angstrom2);
  double band = std::min(BandWithOrientation(survey, lattice, spectra, weight), full_band);
  const double modest_band = kLeanestCoarseShare * band;
  while (true) {
    LayFirstLevel(band, group, widened, reach, space);
    const double cells = 1.0 * space.first_views.size() * space.first_level.rotations.turns() *
                         space.first_shifts.size();
    if (cells < settings.effort * (band > modest_band ? kModestCoarseCells : kMostCoarseCells))
      break;
    band *= 0.96;
  }
  LayLadder(kLastStretch * space.SpacingForBand(full_band) * tolerances.spacing_factor, space);

  for (size_t index = 0; index < blocks.size(); ++index) {
    AddGroups(blocks[index], index, lattice, weight, space);
    plan.grids.push_back(blocks[index].projector.grids());
  }
  space.capacity = Capacity(space, tolerances);
  if (!space.is_local()) {
    THAW_ASSIGN_OR_RETURN(plan.banks, BuildBanks(space, survey, blocks, lattice, widened, weight));
  }
  return plan;
}

}  // namespace thaw::likelihood
