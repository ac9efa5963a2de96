#include "worker/stages/subtraction/job/report_section.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "absl/strings/str_format.h"
#include "nlohmann/json.hpp"
#include "worker/io/report/chart.h"
#include "worker/stages/micrographs/output_table.h"
#include "worker/stages/subtraction/job/pictures.h"

namespace thaw::subtraction {
namespace {

using report::Mark;

struct Census {
  void Add(const Found& found) {
    radii.push_back(found.vesicle.radius);
    distortions.push_back(Distortion(found.vesicle));
    residuals.push_back(found.vesicle.residual);
    contrasts.push_back(found.contrast);
    ++standings[static_cast<int>(found.standing)];
  }

  std::vector<float> radii, distortions, residuals, contrasts;
  std::array<int, std::size(kStandingNames)> standings{};
};

report::Figure RadiusChart(const Census& census) {
  constexpr int kBins = 40;
  const float step = 5 * std::ceil(std::ranges::max(census.radii) / (5 * kBins) + 1e-3F);
  report::Layer bars{.mark = Mark::kBars, .y = std::vector<double>(kBins)};
  for (int bin = 0; bin < kBins; ++bin) bars.x.push_back((bin + 0.5) * step);
  for (const float radius : census.radii) ++bars.y[radius / step];
  return report::Draw("radii", "Radii, to the middle of the bilayer.",
                      {{"Radius (Å)"}, {.title = "Vesicles", .from_zero = true}, {bars}});
}

report::Figure ResidualChart(const Census& census) {
  constexpr size_t kMostPoints = 2000;
  report::Layer points{.mark = Mark::kPoints};
  for (size_t i = 0; i < census.radii.size(); i += 1 + census.radii.size() / kMostPoints) {
    points.x.push_back(census.radii[i]);
    points.y.push_back(std::clamp(census.residuals[i], 1e-4F, 10.0F));
  }
  return report::Draw(
      "residuals",
      "The power of the ring that is left, as a share of the membrane's. It includes "
      "noise, of which a small vesicle averages less.",
      {{.title = "Radius (Å)", .logarithmic = true},
       {.title = "Residual", .logarithmic = true},
       {points}});
}

report::Figure ProfileChart(const VesicleModel& model) {
  const auto curve = [](const VesicleModel& of, report::Layer layer) {
    const std::vector<float> spline = FilteredSpline([](float) { return 1; });
    for (int z = -kKnots / 2 * 3; z <= kKnots / 2 * 3; ++z) {
      double value = 0;
      for (int knot = 0; knot < kKnots; ++knot) {
        const size_t steps = std::abs(z - KnotPosition(knot) / kTableStepAngstrom);
        if (steps < spline.size()) value += spline[steps] * of.mean(kConstant, knot);
      }
      layer.x.push_back(z * kTableStepAngstrom);
      layer.y.push_back(value);
    }
    return layer;
  };
  return report::Draw(
      "profile",
      model.before_ctf ? "The membrane's mean potential, up to a factor. Outward is to the right."
                       : "The membrane's mean profile. No CTF was given, so it holds the fringes.",
      {{"Distance from the middle of the bilayer (Å)"},
       {model.before_ctf ? "Potential (V)" : "Contrast"},
       {curve(TextbookModel(model.before_ctf),
              {.mark = Mark::kDashed, .label = "First guess", .colour = -1}),
        curve(model, {.label = "Learned"})}});
}

report::Figure SizeChart(const Training& training) {
  report::Layer line, chosen{.mark = Mark::kPoints, .label = "Chosen", .colour = 1};
  for (const HeldOutGain& tried : training.gains) {
    line.x.push_back(tried.components);
    line.y.push_back(tried.gain);
  }
  chosen.x = {line.x[training.model.cores.rows]};
  chosen.y = {line.y[training.model.cores.rows]};
  return report::Draw(
      "model-size",
      "Squared error that components remove from a held-out vesicle, beyond the mean, "
      "the outline and the shading. Below zero they only copy noise and protein.",
      {{.title = "Components", .whole_numbers = true}, {"Gain (noise variances)"}, {line, chosen}});
}

std::string SizesOf(const VesicleModel& model) {
  if (model.spherical) return "spheres";
  if (model.cores.rows == 0) return "none needed";
  return absl::StrFormat("%d, from %d radial × %d angular", model.cores.rows, model.radial.rows,
                         model.angular.rows);
}

report::Table MicrographTable(std::span<const micrographs::Entry> entries,
                              std::span<const Outcome> outcomes) {
  report::Table table{"Medians over each micrograph's vesicles. vesicles.csv has them one by one.",
                      {"Micrograph", "Vesicles", "Radius (Å)", "Contrast", "Residual"}};
  for (const Outcome& outcome : outcomes) {
    if (!outcome.fault.empty()) continue;
    Census census;
    for (const Found& found : outcome.vesicles) census.Add(found);
    table.rows.push_back({entries[outcome.index].name(), absl::StrCat(census.radii.size()),
                          absl::StrFormat("%.0f", Median(census.radii)),
                          absl::StrFormat("%.2f", Median(census.contrasts)),
                          absl::StrFormat("%.3f", Median(census.residuals))});
  }
  return table;
}

void AddPictures(std::span<const Outcome> outcomes, report::Section& section) {
  report::Gallery wholes{
      .caption = absl::StrCat("Before, model and after, at one contrast. ", kOutlineColours),
      .wide = true};
  report::Gallery close_ups{.caption = "Single vesicles: before, model and after."};
  for (const Outcome& outcome : outcomes) {
    for (size_t i = 0; i < outcome.pictures.size(); ++i) {
      (i == 0 ? wholes : close_ups)
          .items.push_back({outcome.pictures[i].pngs, outcome.pictures[i].caption});
    }
  }
  if (!wholes.items.empty()) section.blocks.emplace_back(std::move(wholes));
  if (!close_ups.items.empty()) section.blocks.emplace_back(std::move(close_ups));
}

}  // namespace

void Publish(std::span<const micrographs::Entry> entries, std::span<const Outcome> outcomes,
             const Training& training, TaskContext& context) {
  const VesicleModel& model = training.model;
  Census census;
  for (const Outcome& outcome : outcomes) {
    for (const Found& found : outcome.vesicles) census.Add(found);
  }
  const size_t vesicles = census.radii.size();
  report::Table by_micrograph = MicrographTable(entries, outcomes);
  const size_t done = by_micrograph.rows.size();

  std::vector<report::Section> sections = {{"Subtraction"}, {"Vesicles and model"}};
  sections[0].blocks.emplace_back(report::Facts{
      {{"Micrographs", absl::StrCat(done)},
       {"Vesicles", absl::StrCat(vesicles)},
       {"Median radius", absl::StrFormat("%.0f Å", Median(census.radii))},
       {"Median distortion", absl::StrFormat("%.1f%%", 100 * Median(census.distortions))},
       {"Median residual", absl::StrFormat("%.3f", Median(census.residuals))},
       {"Components", SizesOf(model)}}});
  micrographs::ReportFaults(entries, sections[0]);
  AddPictures(outcomes, sections[0]);
  if (vesicles > 0) {
    sections[1].blocks = {RadiusChart(census), ResidualChart(census), ProfileChart(model)};
    if (!training.gains.empty()) sections[1].blocks.emplace_back(SizeChart(training));
  }
  sections[1].blocks.emplace_back(std::move(by_micrograph));
  context.Result("report.html",
                 Blob(report::RenderHtml("Vesicle subtraction", entries[0].file, sections)));

  nlohmann::ordered_json summary = {{"micrographs", done},
                                    {"left_out", micrographs::Faults(entries)},
                                    {"vesicles", vesicles},
                                    {"median_radius_angstrom", Median(census.radii)},
                                    {"median_residual", Median(census.residuals)},
                                    {"model",
                                     {{"kind", model.spherical ? "physical" : "statistical"},
                                      {"uses_ctf", model.before_ctf},
                                      {"bright_membranes", model.bright},
                                      {"training_vesicles", model.vesicles},
                                      {"radial", model.radial.rows},
                                      {"angular", model.angular.rows},
                                      {"components", model.cores.rows}}}};
  for (size_t i = 0; i < census.standings.size(); ++i)
    summary["status"][kStandingNames[i]] = census.standings[i];

  context.Summarize("subtraction", summary);
  if (vesicles == 0) {
    context.Warn(
        "No vesicle was found, so the micrographs are unchanged. Is the pixel size right?");
  }
  context.Conclude(absl::StrFormat("Subtracted %d vesicle%s from %d micrograph%s.", vesicles,
                                   vesicles == 1 ? "" : "s", done, done == 1 ? "" : "s"));
}

}  // namespace thaw::subtraction
