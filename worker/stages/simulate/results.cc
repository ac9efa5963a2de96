#include "worker/stages/simulate/results.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "nlohmann/json.hpp"
#include "proto/simulate.pb.h"
#include "worker/io/report/chart.h"
#include "worker/io/star.h"

namespace thaw::simulate {
namespace {

constexpr size_t kMostViewsDrawn = 2000;

struct Row {
  const Truth* truth = nullptr;
  int stack = 0;
  int image = 0;  // From 1.
};

const char* Describe(Content content) {
  return content == Content::kMolecule ? "molecule"
         : content == Content::kClump  ? "clump"
                                       : "nothing";
}

// From 1. Junk has none, and gets 0.
int ModelNumber(const Truth& truth) {
  return truth.content == Content::kMolecule ? truth.model + 1 : 0;
}

void AddRow(const std::vector<std::string>& values, io::StarWriter& star) {
  star.AddRow(std::vector<std::string_view>(values.begin(), values.end()));
}

std::string StarText(const SimulateOptions& options, std::span<const Row> rows, bool with_truth) {
  const auto fixed = [](double value) { return absl::StrFormat("%.6f", value); };
  io::StarWriter star;
  star.BeginLoop("optics", {"rlnOpticsGroup", "rlnOpticsGroupName", "rlnVoltage",
                            "rlnSphericalAberration", "rlnAmplitudeContrast", "rlnImagePixelSize",
                            "rlnImageSize", "rlnImageDimensionality"});
  AddRow({"1", "opticsGroup1", fixed(options.voltage_kv()),
          fixed(options.spherical_aberration_mm()), fixed(options.amplitude_contrast()),
          fixed(options.pixel_angstrom()), absl::StrCat(options.box_pixels()), "2"},
         star);
  std::vector<std::string> labels = {"rlnImageName", "rlnOpticsGroup",  "rlnDefocusU",
                                     "rlnDefocusV",  "rlnDefocusAngle", "rlnPhaseShift"};
  if (with_truth) {
    labels.insert(labels.end(), {"rlnAngleRot", "rlnAngleTilt", "rlnAnglePsi", "rlnOriginXAngst",
                                 "rlnOriginYAngst", "rlnClassNumber", "thawContent", "thawSnr"});
  }
  star.BeginLoop("particles", labels);
  for (const auto& [truth, stack, image] : rows) {
    std::vector<std::string> values = {absl::StrFormat("%06d@%s", image, StackName(stack)),
                                       "1",
                                       fixed(truth->defocus_u_angstrom),
                                       fixed(truth->defocus_v_angstrom),
                                       fixed(truth->defocus_angle_degrees),
                                       fixed(options.phase_shift_degrees())};
    if (const Pose& pose = truth->pose; with_truth) {
      values.insert(values.end(), {fixed(pose.rot_degrees), fixed(pose.tilt_degrees),
                                   fixed(pose.psi_degrees), fixed(pose.origin_x_angstrom),
                                   fixed(pose.origin_y_angstrom), absl::StrCat(ModelNumber(*truth)),
                                   Describe(truth->content), absl::StrCat(truth->snr)});
    }
    AddRow(values, star);
  }
  return std::move(star).Finish();
}

// Rows and columns match those of profile.csv.
std::string TruthCsv(std::span<const double> populations, std::span<const double> counts) {
  const double largest = std::ranges::max(populations);
  const int last = std::max<int>(populations.size() - 1, 1);
  std::string text = "node,s,free_energy,population,count\n";
  for (size_t i = 0; i < populations.size(); ++i) {
    absl::StrAppendFormat(&text, "%d,%.6g,%.6g,%.6g,%.0f\n", i, static_cast<double>(i) / last,
                          std::log(largest / populations[i]), populations[i], counts[i]);
  }
  return text;
}

report::Figure PopulationFigure(std::span<const double> populations,
                                const std::vector<double>& counts, int64_t molecules) {
  report::Layer drawn{.mark = report::Mark::kBars, .label = "Drawn", .y = counts};
  report::Layer expected{.mark = report::Mark::kPoints, .label = "Expected", .colour = 1};
  for (const double population : populations) {
    drawn.x.push_back(drawn.x.size() + 1);
    expected.y.push_back(population * molecules);
  }
  expected.x = drawn.x;
  return report::Draw("populations", "Particles of each model.",
                      {.x = {.title = "Model", .whole_numbers = true},
                       .y = {.title = "Particles", .from_zero = true},
                       .layers = {drawn, expected}});
}

report::Figure ViewFigure(std::span<const Row> rows) {
  report::Layer views{.mark = report::Mark::kPoints};
  for (const Row& row : rows.first(std::min(rows.size(), kMostViewsDrawn))) {
    views.x.push_back(row.truth->pose.rot_degrees);
    views.y.push_back(std::cos(Radians(row.truth->pose.tilt_degrees)));
  }
  return report::Draw("views",
                      absl::StrCat("Views of the first ", views.x.size(),
                                   " particles. Uniform views fill it evenly."),
                      {.x = {"Rot (degrees)"}, .y = {"Cosine of tilt"}, .layers = {views}});
}

report::Gallery GalleryOf(std::vector<Example> examples, std::span<const Row> rows) {
  std::ranges::sort(examples, {}, &Example::row);
  report::Gallery gallery{"The first particles, without noise and as written."};
  for (const Example& example : examples) {
    const Truth& truth = *rows[example.row].truth;
    const std::string content = truth.content == Content::kMolecule
                                    ? absl::StrCat("model ", ModelNumber(truth))
                                    : Describe(truth.content);
    gallery.items.push_back(
        {{example.clean_png, example.noisy_png},
         absl::StrFormat("Row %d: %s, SNR %.2g, defocus %.2f µm", example.row + 1, content,
                         truth.snr, (truth.defocus_u_angstrom + truth.defocus_v_angstrom) / 2e4)});
  }
  return gallery;
}

}  // namespace

std::string StackName(int stack) { return absl::StrFormat("stacks/%04d.mrcs", stack + 1); }

void WriteResults(const SimulateOptions& options, const models::ModelSet& models,
                  std::span<const std::vector<Truth>> stacks, std::vector<Example> examples,
                  TaskContext& context) {
  std::vector<Row> rows(options.count());
  std::vector<double> counts(models.entries.size());
  int64_t molecules = 0;
  for (int stack = 0; stack < std::ssize(stacks); ++stack) {
    for (int image = 0; const Truth& truth : stacks[stack]) {
      rows[truth.row] = {&truth, stack, ++image};
      counts[truth.model] += truth.content == Content::kMolecule;
      molecules += truth.content == Content::kMolecule;
    }
  }
  const int64_t junk = options.count() - molecules;
  const std::vector<double> populations = Populations(options, counts.size());
  context.Result("particles.star", Blob(StarText(options, rows, /*with_truth=*/false)));
  context.Result("truth.star", Blob(StarText(options, rows, /*with_truth=*/true)));
  context.Result("truth.csv", Blob(TruthCsv(populations, counts)));

  std::vector<std::string> names(counts.size());
  std::ranges::transform(models.entries, names.begin(), &models::ModelEntry::name);
  context.Summarize("simulation", {{"particles", options.count()},
                                   {"junk", junk},
                                   {"stacks", stacks.size()},
                                   {"model_kind", models::Describe(models.kind)},
                                   {"models", names}});

  const std::string headline = absl::StrFormat("%d particles of %d pixels at %g A", options.count(),
                                               options.box_pixels(), options.pixel_angstrom());
  report::Section section{"Simulation"};
  for (const std::string& note : models.notes) section.blocks.emplace_back(report::Warning{note});
  section.blocks.insert(
      section.blocks.end(),
      {report::Facts{
           {{"Molecules", absl::StrCat(molecules)},
            {"Junk", absl::StrCat(junk)},
            {"Models", absl::StrCat(counts.size(), ", as ", models::Describe(models.kind))},
            {"Box", absl::StrFormat("%g Å", options.box_pixels() * options.pixel_angstrom())}}},
       GalleryOf(std::move(examples), rows), PopulationFigure(populations, counts, molecules),
       ViewFigure(rows)});
  context.Result("report.html",
                 Blob(report::RenderHtml("thaw: simulation", headline, {&section, 1})));
  context.Conclude(absl::StrCat("Simulated ", headline,
                                ": particles.star, with the truth in truth.star and truth.csv"));
}

}  // namespace thaw::simulate
