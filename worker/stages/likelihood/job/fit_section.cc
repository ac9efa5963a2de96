#include <algorithm>
#include <cmath>

#include "absl/strings/str_format.h"
#include "proto/status_macros.h"
#include "worker/io/report/chart.h"
#include "worker/io/report/slices.h"
#include "worker/physics/rotation_lattice.h"
#include "worker/stages/likelihood/job/findings.h"

namespace thaw::likelihood {
namespace {

// Beyond these, the path does not explain the images.
constexpr double kMostJunk = 0.6;
constexpr double kMostTypicalMisfit = 0.1;
constexpr size_t kMostPoints = 3000;

double Length(const Vector3& vector) { return std::sqrt(Dot(vector, vector)); }

double TurnDegrees(const Rotation& turn) {
  return Degrees(std::acos(std::clamp(1.0 - SquaredDistance(turn, {}) / 2, -1.0, 1.0)));
}

std::string DescribeFrames(const Findings& findings) {
  const Frames& frames = findings.calibration.frames;
  if (!findings.plan.table_has_poses) return "The table has no poses.";
  if (frames.turns.empty()) return "No agreement with the table's poses was found.";
  std::string text = frames.mirrored ? "The models have the other hand than the refinement."
                                     : "The models have the refinement's hand.";
  if (frames.turns.size() > 1) {
    absl::StrAppendFormat(&text, " Its poses mix %d mates by symmetry.", frames.turns.size());
  } else if (!frames.mirrored) {
    absl::StrAppendFormat(&text, " They are turned from its frame by %.0f°.",
                          TurnDegrees(frames.turns[0]));
  }
  return text;
}

report::Table FitTable(const Findings& findings) {
  const Calibration& calibration = findings.calibration;
  const ModelFit& fit = calibration.fit;
  const auto unless = [](bool nothing, const char* plain, std::string text) {
    return nothing ? std::string(plain) : std::move(text);
  };
  const double peak = calibration.view_prior.empty() ? 0 : std::ranges::max(calibration.view_prior);
  return {
      "The models were fitted to the images as one body. Nothing is changed unless the images ask "
      "for it.",
      {"What", "Found"},
      {{"Size", unless(fit.scale == 1, "As given.",
                       absl::StrFormat("Scaled by %.3f. If the models are right, the stated pixel "
                                       "size is that factor too large.",
                                       fit.scale))},
       {"Centre", unless(Length(fit.origin_angstrom) == 0, "As given.",
                         absl::StrFormat("Moved by %.1f Å.", Length(fit.origin_angstrom)))},
       {"Frame and hand", DescribeFrames(findings)},
       {"Sharpness",
        absl::StrFormat("%sThe images have a B-factor of %.0f Å² over the models'.",
                        fit.common_power.empty()
                            ? ""
                            : "The maps were unlike, and were filtered to the blurriest. ",
                        calibration.b_factor_angstrom2)},
       {"Solvent", unless(fit.solvent == 0, "No further loss of contrast.",
                          absl::StrFormat("It takes %.0f%% of the contrast at low resolution.",
                                          100 * fit.solvent))},
       {"Density that no model has",
        unless(fit.background.empty(), "None.",
               absl::StrFormat("%.1f%% of the signal's power. It was added to every model.",
                               100 * calibration.background_share))},
       {"Views", unless(calibration.view_prior.empty(), "Even.",
                        absl::StrFormat("Preferred: the commonest is %.1f times the average.",
                                        std::exp(peak)))}}};
}

report::Figure MisfitFigure(const Findings& findings) {
  report::Layer clean{.mark = report::Mark::kPoints, .label = "Particle"};
  report::Layer junk{.mark = report::Mark::kPoints, .label = "Junk", .colour = 1};
  const size_t stride = findings.by_row.size() / kMostPoints + 1;
  for (size_t row = 0; row < findings.by_row.size(); row += stride) {
    if (findings.by_row[row] == nullptr) continue;
    const Misfit& misfit = findings.by_row[row]->misfit;
    report::Layer& layer = findings.verdicts[row].probability > 0.5 ? junk : clean;
    layer.x.push_back(std::sqrt(std::max(misfit.signal2, 1.0F)));
    layer.y.push_back(std::clamp(misfit.Share(), -1.0, 2.0));
  }
  return report::Draw("misfit",
                      "The power that its best projection leaves unexplained in each image, from "
                      "−1 to 2 times the projection's. "
                      "Particles scatter just under zero, the more so the fainter they are.",
                      {.x = {.title = "Signal (noise deviations)", .logarithmic = true},
                       .y = {"Misfit (share of the projection's power)"},
                       .layers = {clean, junk}});
}

}  // namespace

std::vector<std::string> FitNotes(const Findings& findings) {
  std::vector<std::string> notes;
  if (findings.junk && (findings.junk->share() > kMostJunk ||
                        findings.junk->typical_misfit() >= kMostTypicalMisfit)) {
    notes.push_back(
        absl::StrFormat("the models do not explain the images: %.0f%% are junk or off the path, "
                        "and even the better ones hold "
                        "%.0f%% more than their projections; do not trust a profile from them",
                        100 * findings.junk->share(), 100 * findings.junk->typical_misfit()));
  }
  if (findings.settings.local_sigma_degrees && findings.settings.fit_models &&
      findings.calibration.frames.turns.empty()) {
    notes.emplace_back(
        "a global search did not confirm the table's poses, so the models were taken to be in "
        "their frame");
  }
  return notes;
}

absl::StatusOr<report::Section> FitSection(const Findings& findings) {
  report::Section section{.title = "Junk, and the fit of the models"};
  std::vector<report::Block>& blocks = section.blocks;
  if (findings.junk) {
    blocks.emplace_back(report::Facts{
        {{"Junk, or off the path", absl::StrFormat("%.1f%%", 100 * findings.junk->share())},
         {"Noise alone", absl::StrFormat("%.1f%%", 100 * findings.junk->noise_share())},
         {"Typical misfit", absl::StrFormat("%.0f%%", 100 * findings.junk->typical_misfit())}}});
    blocks.emplace_back(MisfitFigure(findings));
  }
  if (!findings.settings.fit_models) {
    blocks.emplace_back(report::Paragraph{"The models were taken as given."});
    return section;
  }
  blocks.emplace_back(FitTable(findings));
  if (!findings.calibration.fit.background.empty()) {
    THAW_ASSIGN_OR_RETURN(report::Gallery::Item slices,
                          report::Slices(findings.Background(), "background.mrc"));
    blocks.emplace_back(report::Gallery{.caption = "Slices of the density that no model has.",
                                        .items = {std::move(slices)}});
  }
  return section;
}

}  // namespace thaw::likelihood
