#include "worker/stages/refine/expectation.h"

#include <algorithm>
#include <cmath>

namespace thaw::refine {
namespace {

constexpr int kDraws = 8;
constexpr double kShiftFreedom = 20;
constexpr int kParticlesForSign = 128;
constexpr double kLeastPlaceErrorAngstrom = 12;

likelihood::Calibration CalibrationOf(const Plan& plan, const State& state) {
  likelihood::Calibration calibration;
  calibration.noise_spectrum = plan.power.Noise(state.signal);
  for (double& power : calibration.noise_spectrum) power /= plan.power.level;
  calibration.contrast_sign = plan.sign;
  // The search has its own units for images and maps. The scale of a user's reference is a guess.
  const double unit = 1 / (std::sqrt(plan.power.level) * std::pow(plan.layout.pixel_angstrom, 3));
  const bool is_guess = state.history.empty();
  for (const double factor : {is_guess ? 0.5 : 0.8, 1.0, is_guess ? 2 : 1.25}) {
    calibration.contrast.push_back(
        {1.0 / 3, unit * factor, unit * factor * (is_guess ? 0.35 : 0.15)});
  }
  calibration.shift_scale_angstrom = state.shift_scale_angstrom;
  calibration.shift_degrees_of_freedom = kShiftFreedom;
  calibration.band_limit_angstrom = plan.layout.box_angstrom() / state.search_shell;
  return calibration;
}

double MedianOr(std::vector<double> values, double otherwise) {
  constexpr size_t kFewest = 50;
  std::erase_if(values, [](double value) { return std::isnan(value); });
  if (values.size() < kFewest) return otherwise;
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::ranges::nth_element(values, middle);
  return *middle;
}

}  // namespace

absl::StatusOr<std::unique_ptr<likelihood::Scorer>> MakeScorer(const Plan& plan, const State& state,
                                                               Volume reference,
                                                               const Device& device) {
  const likelihood::Settings settings{.box_pixels = plan.layout.box_pixels,
                                      .pixel_angstrom = plan.layout.pixel_angstrom,
                                      .symmetry = plan.symmetry,
                                      .effort = plan.effort,
                                      .seed = plan.seed + state.history.size(),
                                      .draws = kDraws};
  const auto map = std::make_shared<const Volume>(std::move(reference));
  const likelihood::Models models{
      .names = {state.history.empty() ? plan.reference_name : "the refined map"},
      .load = [map](int /*index*/) { return *map; }};
  return likelihood::Scorer::Create(settings, CalibrationOf(plan, state), models, device);
}

absl::StatusOr<Alignments> Align(const likelihood::Scorer& scorer, const State& state,
                                 const Shard& shard, const TaskContext& context) {
  std::vector<likelihood::Particle> loaded(shard.batch.size());
  std::vector<alignment::Modes> modes(loaded.size());
  THAW_RETURN_IF_ERROR(particles::ForEachParticle(
      context.inputs(), shard.batch, [&](int i, particles::Particle& one) {
        loaded[i] = {.row = one.row, .image = std::move(one.image), .ctf = one.ctf};
        if (!shard.sites[i].on_vesicle()) return;
        modes[i] = ModesOf(shard.sites[i], state.seating);
        loaded[i].axis_modes.assign(modes[i].begin(), modes[i].end());
      }));
  const double total = loaded.size();
  THAW_ASSIGN_OR_RETURN(
      const std::vector<likelihood::ParticleScore> scores,
      scorer.Score(loaded, [&](double share) { return context.Progress(share * total, total); }));
  Alignments alignments(loaded.size());
  for (size_t i = 0; i < scores.size(); ++i) {
    const likelihood::ParticleScore& score = scores[i];
    Alignment& own = alignments[i];
    own.row = loaded[i].row;
    if (std::isnan(score.log_likelihood[0])) continue;
    own = {own.row, score.pose, {}, score.log_likelihood[0], score.signal_to_noise};
    for (const likelihood::PoseDraw& draw : score.draws) own.draws.push_back(draw.pose);
    if (own.draws.empty()) own.draws = {own.pose};
    if (shard.sites[i].on_vesicle())
      own.right_side_out = alignment::RightSideOut(modes[i], own.draws);
  }
  return alignments;
}

absl::StatusOr<int> JudgeSign(Plan plan, const State& state, const Volume& reference,
                              const alignment::Dataset& data, const TaskContext& context) {
  std::mt19937_64 random(plan.seed);
  Shard shard{particles::MakeBatch(
      data.set, particles::Draw(particles::AllRows(data.set.table), kParticlesForSign, random))};
  shard.sites = data.SitesOf(shard.batch);
  double lead_of_bright = 0;
  for (const int sign : {1, -1}) {
    plan.sign = sign;
    THAW_ASSIGN_OR_RETURN(const auto scorer, MakeScorer(plan, state, reference, context.device()));
    THAW_ASSIGN_OR_RETURN(const Alignments alignments, Align(*scorer, state, shard, context));
    for (const Alignment& one : alignments) lead_of_bright += sign * one.log_likelihood;
  }
  return lead_of_bright >= 0 ? 1 : -1;
}

Alignments AlignToVesicles(const Plan& plan, const State& state, const alignment::Dataset& data,
                           std::span<const int64_t> rows) {
  std::mt19937_64 random(plan.seed);
  Alignments alignments;
  for (const int64_t row : rows) {
    if (!data.SiteOf(row).on_vesicle()) continue;
    const alignment::Modes modes = ModesOf(data.SiteOf(row), state.seating);
    // One draw leaves enough noise in the map to break its symmetry about z.
    const Pose pose = alignment::DrawPose(modes, random);
    alignments.push_back({row, pose, {pose}});
  }
  return alignments;
}

void LearnPriors(const Plan& plan, const Alignments& alignments, const alignment::Dataset& data,
                 State& state) {
  const double variance = std::pow(state.shift_scale_angstrom, 2);
  double squares = variance, weights = 1, outward = 1, sided = 2;
  std::vector<double> pick_heights, origin_heights;
  for (const Alignment& one : alignments) {
    for (const Pose& pose : one.draws) {
      const double square = std::norm(std::complex(pose.origin_x_angstrom, pose.origin_y_angstrom));
      const double weight = (kShiftFreedom + 2) / (kShiftFreedom + square / variance);
      squares += weight * square / 2;
      weights += weight;
    }
    if (one.right_side_out < 0) continue;
    outward += one.right_side_out;
    sided += 1;
    pick_heights.push_back(HeightOfPick(data.SiteOf(one.row), one.draws[0]));
    origin_heights.push_back(HeightOfOrigin(data.SiteOf(one.row), one.draws[0]));
  }
  state.shift_scale_angstrom =
      std::max(std::sqrt(squares / weights), plan.layout.pixel_angstrom / 2);
  if (!plan.layout.has_sites) return;
  state.seating = {MedianOr(pick_heights, state.seating.height_angstrom),
                   std::clamp(outward / sided, 0.02, 0.98),
                   std::hypot(kLeastPlaceErrorAngstrom, state.shift_scale_angstrom)};
  state.membrane_z_angstrom = -MedianOr(origin_heights, -state.membrane_z_angstrom);
}

}  // namespace thaw::refine
