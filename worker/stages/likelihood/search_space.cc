#include "worker/stages/likelihood/search_space.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "proto/status_macros.h"
#include "worker/compute/cpu/slices.h"
#include "worker/compute/parallel.h"
#include "worker/stages/likelihood/tolerances.h"

namespace thaw::likelihood {
namespace {

// Neighbouring lattice points differ by this phase, at the band's edge and the typical lever.
constexpr double kPhasePerStep = 1.3;
// The first level's band, as the phase across the lever.
constexpr double kCoarsePhase = 8.5;
// A level may use this much more band than its spacing can follow, and the last one this much.
constexpr double kBandStretch = 1.3;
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
    const SliceValues turned = cut(Compose(RotationOf(turns[r % 3]), rotations[r]));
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

void AddGroups(const ModelBlock& block, int block_index, std::span<const float> weight,
               SearchSpace& space) {
  std::vector<SliceValues> slices;
  for (const Rotation& rotation : SampleRotations()) {
    slices.push_back(
        block.projector.Cut(space.filter.lattice().frequencies, space.chunks, rotation));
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
      space.groups.push_back({.block = &block, .first_lane = first, .block_index = block_index});
    }
    space.groups.back().end_lane = lane + 1;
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
                   const ShiftPrior& prior, double reach_angstrom, SearchSpace& space) {
  double spacing = space.SpacingForBand(band_per_angstrom);
  space.shift_spacing_angstrom =
      1 / std::hypot(1 / space.ShiftSpacingFor(spacing), 1 / (2 * prior.scale_angstrom));
  if (const std::optional<double> sigma = space.settings.local_sigma_degrees) {
    spacing = std::min(spacing, 1.5 * Radians(*sigma));
  }
  space.rotations = RotationLattice(spacing);
  space.chunks = space.filter.lattice().ChunksFor(band_per_angstrom);

  space.shifts.clear();
  const double reach = std::max(1.5, reach_angstrom / space.shift_spacing_angstrom);
  for (int y = -reach; y <= reach; ++y) {
    for (int x = -reach; x <= reach; ++x) {
      if (std::hypot(x, y) <= reach) space.shifts.push_back({x, y});
    }
  }
  space.views.clear();
  if (space.settings.local_sigma_degrees) return;
  space.unit = AsymmetricUnit(group, 0.4 * spacing);
  for (int ring = 0; ring < space.rotations.rings(); ++ring) {
    for (int view = 0; view < space.rotations.ViewsOn(ring); ++view) {
      const double weight = space.unit.Weight(space.rotations.ViewOf({ring, view}).z);
      if (weight > kSmallestViewShare * group.size()) space.views.push_back({ring, view});
    }
  }
}

// Coarse levels have first call on the memory, and low frequencies within a level.
void LayLadder(int blocks, double band_per_angstrom, double cache_bytes, SearchSpace& space) {
  const FrequencyLattice& lattice = space.filter.lattice();
  const double first = space.rotations.spacing_radians();
  const double last = kLastStretch * space.SpacingForBand(band_per_angstrom) *
                      Tolerances(space.settings.effort).spacing_factor;
  const int splits = std::max(0.0, std::ceil(std::log2(first / last) - 0.3));
  for (int split = 0; split <= splits; ++split) {
    SharedLevel level{
        RotationLattice(first * std::pow(last / first, split / std::max<double>(splits, 1)))};
    const double chunk_bytes = 1.0 * blocks * level.rotations.views() * sizeof(SliceCache::Tile);
    const int needed = split == splits ? lattice.chunks() : space.ChunksFor(level.rotations);
    const int chunks = std::min<double>(needed, cache_bytes / chunk_bytes);
    cache_bytes -= chunks * chunk_bytes;
    for (int block = 0; block < blocks; ++block) {
      level.caches.push_back(std::make_unique<SliceCache>(level.rotations.views(), chunks));
    }
    space.ladder.push_back(std::move(level));
  }
}

absl::Status BuildBanks(const Survey& survey, const ShiftPrior& prior, AlignedVector<float> weight,
                        SearchSpace& space) {
  HarmonicBank::Design design{.chunks = space.chunks,
                              .radius_angstrom = survey.radius_angstrom,
                              .turns = space.rotations.turns(),
                              .typical_weight = std::move(weight)};
  for (const RotationLattice::Point& view : space.views) {
    design.views.push_back(space.rotations.ViewOf(view));
    design.view_log_weights.push_back(
        std::log(space.rotations.Weight(view.ring) * space.unit.Weight(design.views.back().z)));
  }
  const float step = space.shift_spacing_angstrom;
  for (const auto [x, y] : space.shifts) {
    design.shifts.push_back({x * step, y * step});
    design.shift_log_weights.push_back(prior.LogDensity((x * x + y * y) * step * step) +
                                       2 * std::log(step));
  }
  return ParallelFor(space.groups.size(), [&](int index) {
    ModelGroup& group = space.groups[index];
    Lanes mixture{};
    std::fill(mixture.begin() + group.first_lane, mixture.begin() + group.end_lane,
              1.0F / (group.end_lane - group.first_lane));
    group.bank.emplace(group.block->projector, mixture, space.filter.lattice(), design);
    return absl::OkStatus();
  });
}

}  // namespace

double CoarseBand(const Survey& survey) {
  return std::min(kCoarsePhase / (2 * kPi * survey.lever_angstrom),
                  survey.highest_band_per_angstrom);
}

double SearchSpace::BandForSpacing(double spacing_radians) const {
  return kPhasePerStep / (2 * kPi * lever_angstrom * spacing_radians);
}

int SearchSpace::ChunksFor(const RotationLattice& level) const {
  return std::max(
      chunks, filter.lattice().ChunksFor(kBandStretch * BandForSpacing(level.spacing_radians())));
}

double SearchSpace::ShiftSpacingFor(double spacing_radians) const {
  return std::sqrt(2) * lever_angstrom * spacing_radians;
}

absl::StatusOr<SearchSpace> SearchSpace::Create(const Settings& settings,
                                                const Calibration& calibration,
                                                const Survey& survey,
                                                std::span<const ModelBlock> blocks,
                                                double cache_bytes) {
  THAW_ASSIGN_OR_RETURN(const std::vector<Rotation> group, PointGroup(settings.symmetry));
  const double box_angstrom = settings.box_pixels * settings.pixel_angstrom;
  const ShiftPrior prior{calibration.shift_scale_angstrom, calibration.shift_degrees_of_freedom};
  const ShiftPrior widened = WidenedPrior(prior, blocks);
  const double reach = std::min(widened.ReachAngstrom(Tolerances(settings.effort).shift_tail),
                                kFarthestShift * box_angstrom);
  const double window =
      Tolerances(settings.effort).window_factor * 2 * (survey.radius_angstrom + reach);
  SearchSpace space{
      .settings = settings,
      .contrast = calibration.contrast,
      .shift_prior = prior,
      .lever_angstrom = survey.lever_angstrom,
      .filter = {settings.box_pixels, settings.pixel_angstrom, calibration.noise_spectrum, window,
                 1 / calibration.band_limit_angstrom},
      .rotations = RotationLattice(kPi),
      .unit = AsymmetricUnit({Rotation()}, kPi),
      .model_count = blocks.back().first_model + blocks.back().model_count};

  const FrequencyLattice& lattice = space.filter.lattice();
  const Spectra spectra =
      MeasureSpectra(blocks[blocks.size() / 2], lattice,
                     space.SpacingForBand(1 / calibration.band_limit_angstrom) / 2);
  space.power = spectra.power;
  space.turn_power = spectra.turn_power;
  const Ctf typical_ctf{.defocus_u_angstrom = 15000, .defocus_v_angstrom = 15000};
  const AlignedVector<float> weight =
      cpu::SampleImage(space.filter.Apply(HalfSpectrum(settings.box_pixels), typical_ctf),
                       lattice.frequencies)
          .weight;

  double band = std::min(BandWithOrientation(survey, lattice, spectra, weight),
                         1 / calibration.band_limit_angstrom);
  const double modest_band = kLeanestCoarseShare * band;
  for (;; band *= 0.96) {
    LayFirstLevel(band, group, widened, reach, space);
    const double cells = 1.0 * space.views.size() * space.rotations.turns() * space.shifts.size();
    if (cells < settings.effort * (band > modest_band ? kModestCoarseCells : kMostCoarseCells))
      break;
  }

  LayLadder(blocks.size(), 1 / calibration.band_limit_angstrom, cache_bytes, space);
  for (size_t index = 0; index < blocks.size(); ++index)
    AddGroups(blocks[index], index, weight, space);
  if (!settings.local_sigma_degrees)
    THAW_RETURN_IF_ERROR(BuildBanks(survey, widened, weight, space));
  return space;
}

}  // namespace thaw::likelihood
