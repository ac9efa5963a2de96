#include "nlohmann/json.hpp"
#include "worker/stages/likelihood/job/findings.h"

namespace thaw::likelihood {

std::vector<double> Findings::BestModelCounts() const {
  std::vector<double> counts(plan.models.entries.size());
  for (const ParticleScore* score : scored) ++counts[score->best_model];
  return counts;
}

Volume Findings::Background() const {
  constexpr int kSide = ModelFit::kBackgroundVoxels;
  return {kSide, plan.box_pixels * plan.pixel_angstrom / kSide, calibration.fit.background};
}

void Findings::JudgeJunk() {
  if (!settings.measure_misfit) return;
  std::vector<Evidence> evidence;
  evidence.reserve(scored.size());
  for (const ParticleScore* score : scored)
    evidence.push_back({score->log_likelihood, score->misfit});
  junk.emplace(evidence);
  verdicts.assign(by_row.size(), {-HUGE_VAL, 1});
  for (size_t row = 0, next = 0; row < by_row.size(); ++row) {
    if (by_row[row] != nullptr) verdicts[row] = junk->Judge(evidence[next++]);
  }
}

nlohmann::ordered_json Summary(const Findings& findings) {
  using Json = nlohmann::ordered_json;
  const Plan& plan = findings.plan;
  const Calibration& calibration = findings.calibration;
  const std::vector<double> counts = findings.BestModelCounts();
  Json entries = Json::array();
  for (size_t i = 0; i < counts.size(); ++i) {
    const models::ModelEntry& entry = plan.models.entries[i];
    Json model = {{"name", entry.name},
                  {"best_for", static_cast<int64_t>(counts[i])},
                  {"density_factor", entry.factor}};
    if (plan.models.kind == models::ModelKind::kMap) {
      model["voxel_angstrom"] = entry.voxel_angstrom;
    } else {
      model["centre_angstrom"] = entry.placement.centre;
      if (entry.placement.rotation != models::Placement().rotation)
        model["rotation"] = entry.placement.rotation;
    }
    entries.push_back(model);
  }
  Json contrast = Json::array();
  for (const ContrastComponent& component : calibration.contrast) {
    contrast.push_back(
        {{"weight", component.weight}, {"mean", component.mean}, {"sigma", component.sigma}});
  }
  const ModelFit& fit = calibration.fit;
  Json turns = Json::array();
  for (const auto& [x, y, z] : calibration.frames.turns) {
    turns.push_back({{x.x, x.y, x.z}, {y.x, y.y, y.z}, {z.x, z.y, z.z}});
  }
  Json junk;
  if (findings.junk) {
    junk = {{"share", findings.junk->share()},
            {"share_of_noise_alone", findings.junk->noise_share()},
            {"typical_misfit", findings.junk->typical_misfit()}};
  }
  return {
      {"particles", findings.by_row.size()},
      {"particles_left_out", findings.by_row.size() - findings.scored.size()},
      {"box_pixels", plan.box_pixels},
      {"pixel_angstrom", plan.pixel_angstrom},
      {"representation", Describe(plan.models.kind)},
      {"models", entries},
      {"junk", junk},
      {"fit",
       {{"scale", fit.scale},
        {"origin_angstrom", {fit.origin_angstrom.x, fit.origin_angstrom.y, fit.origin_angstrom.z}},
        {"solvent", fit.solvent},
        {"sharpness_equalised", !fit.common_power.empty()},
        {"background_share", calibration.background_share},
        {"mirrored", calibration.frames.mirrored},
        {"turns", turns},
        {"spacing", calibration.model_spacing}}},
      {"learned",
       {{"band_limit_angstrom", calibration.band_limit_angstrom},
        {"b_factor_angstrom2", calibration.b_factor_angstrom2},
        {"contrast_sign", calibration.contrast_sign},
        {"contrast", contrast},
        {"signal_to_noise_q05_q50_q95", calibration.signal_to_noise},
        {"shift_scale_angstrom", calibration.shift_scale_angstrom},
        {"shift_degrees_of_freedom", calibration.shift_degrees_of_freedom},
        {"views_uniform", calibration.view_prior.empty()},
        {"noise_spectrum", calibration.noise_spectrum}}}};
}

}  // namespace thaw::likelihood
