#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>

#include "absl/strings/str_format.h"
#include "proto/status_macros.h"
#include "worker/io/report/chart.h"
#include "worker/stages/likelihood/job/findings.h"

namespace thaw::likelihood {
namespace {

using report::Layer;
using report::Mark;

std::vector<float> Binned(std::span<const float> image, int box, int factor) {
  const int size = box / factor;
  std::vector<float> binned(size * size);
  for (int y = 0; y < size * factor; ++y) {
    for (int x = 0; x < size * factor; ++x)
      binned[y / factor * size + x / factor] += image[y * box + x];
  }
  return binned;
}

// A [1 2 1] filter along the rows. The result is transposed, so two calls do both axes.
std::vector<float> SmoothAndTranspose(const std::vector<float>& image, int size) {
  std::vector<float> out(image.size());
  for (int y = 0; y < size; ++y) {
    const float* row = &image[y * size];
    for (int x = 0; x < size; ++x) {
      out[x * size + y] = (row[(x + size - 1) % size] + 2 * row[x] + row[(x + 1) % size]) / 4;
    }
  }
  return out;
}

absl::StatusOr<std::string> Png(const std::vector<float>& image, int size) {
  std::vector<float> sorted = image;
  std::ranges::sort(sorted);
  const size_t clipped = sorted.size() / 1000;
  return report::GreyPng(image, size, sorted[clipped], sorted[sorted.size() - 1 - clipped]);
}

absl::StatusOr<report::Gallery> Gallery(const Findings& findings) {
  report::Gallery gallery{
      .caption =
          "Particles drawn at random, smoothed, each beside its best model in its "
          "most probable pose and through its own CTF. The clearest come first."};
  std::vector<Picture> pictures = findings.pictures;
  std::ranges::stable_sort(pictures, std::greater(), [&](const Picture& picture) {
    return findings.by_row[picture.row]->signal_to_noise;
  });
  for (const Picture& picture : pictures) {
    const ParticleScore& score = *findings.by_row[picture.row];
    THAW_ASSIGN_OR_RETURN(const std::string image, Png(picture.image, picture.size));
    THAW_ASSIGN_OR_RETURN(const std::string projection, Png(picture.projection, picture.size));
    gallery.items.push_back({{image, projection},
                             absl::StrFormat("Row %d: model %d, signal %.1f σ", picture.row + 1,
                                             score.best_model, score.signal_to_noise)});
  }
  return gallery;
}

report::Figure ViewCoverage(const Findings& findings) {
  const int rows = std::clamp<int>(std::sqrt(findings.scored.size() / 20.0), 4, 24);
  const int columns = 2 * rows;
  Layer cells{.mark = Mark::kCells, .label = "Particles"};
  for (int i = 0; i < rows * columns; ++i) {
    const int row = i / columns;
    cells.x.push_back(360 * (i % columns + 0.5) / columns - 180);
    cells.y.push_back(2 * (row + 0.5) / rows - 1);
  }
  cells.z.resize(rows * columns);
  for (const ParticleScore* score : findings.scored) {
    const Vector3 view = RotationOf(score->pose).z;
    const int column =
        std::clamp<int>((std::atan2(view.y, view.x) / kPi + 1) / 2 * columns, 0, columns - 1);
    const int row = std::clamp<int>((view.z + 1) / 2 * rows, 0, rows - 1);
    ++cells.z[row * columns + column];
  }
  return report::Draw("views",
                      "Most probable viewing directions, in cells of equal area. Those of faint "
                      "particles are uncertain.",
                      {.x = {"Rot (degrees)"}, .y = {"cos(tilt)"}, .layers = {cells}});
}

report::Figure NoiseSpectrum(const Findings& findings) {
  const std::vector<double>& power = findings.calibration.noise_spectrum;
  Layer line{.label = "Noise"};
  for (size_t shell = 1; shell < power.size(); ++shell) {
    line.x.push_back(shell / (findings.plan.box_pixels * findings.plan.pixel_angstrom));
    line.y.push_back(power[shell]);
  }
  const double band = 1 / findings.calibration.band_limit_angstrom;
  const Layer limit{.mark = Mark::kDashed,
                    .label = "Band limit",
                    .x = {band, band},
                    .y = {0, line.y.empty() ? 1 : std::ranges::max(line.y)},
                    .colour = -1};
  return report::Draw(
      "noise",
      "The noise spectrum learned from the images. Detail beyond the band limit is not compared.",
      {.x = {.title = "Frequency (1/Å)", .from_zero = true},
       .y = {.title = "Relative power", .from_zero = true},
       .layers = {line, limit}});
}

report::Figure Histogram(const Findings& findings, const std::string& name, const std::string& axis,
                         const std::string& caption,
                         const std::function<double(const ParticleScore&)>& measure) {
  std::vector<double> values;
  values.reserve(findings.scored.size());
  for (const ParticleScore* score : findings.scored) values.push_back(measure(*score));
  const int bins = std::clamp<int>(std::sqrt(values.size()), 5, 50);
  const auto [lowest, highest] = std::ranges::minmax(values);
  const double width = highest > lowest ? (highest - lowest) / bins : 1;
  Layer bars{.mark = Mark::kBars, .y = std::vector<double>(bins)};
  for (int bin = 0; bin < bins; ++bin) bars.x.push_back(lowest + (bin + 0.5) * width);
  for (const double value : values)
    ++bars.y[std::clamp<int>((value - lowest) / width, 0, bins - 1)];
  return report::Draw(name, caption,
                      {.x = {axis},
                       .y = {.title = "Particles", .from_zero = true, .whole_numbers = true},
                       .layers = {bars}});
}

report::Figure ContrastPrior(const Calibration& calibration) {
  constexpr int kSteps = 400;
  double mean = 0;
  double reach = 0;
  for (const ContrastComponent& part : calibration.contrast) {
    mean += part.weight * part.mean;
    if (part.weight > 1e-3) reach = std::max(reach, part.mean + 3 * part.sigma);
  }
  Layer line;
  for (int step = 0; step <= kSteps; ++step) {
    const double contrast = reach * step / kSteps;
    double density = 0;
    for (const ContrastComponent& part : calibration.contrast) {
      const double z = (contrast - part.mean) / part.sigma;
      density += part.weight * std::exp(-z * z / 2) / (std::sqrt(2 * kPi) * part.sigma);
    }
    line.x.push_back(contrast / mean);
    line.y.push_back(density * mean);
  }
  return report::Draw(
      "contrast", "The distribution of contrast learned from the images, which all models share.",
      {.x = {"Contrast over its mean"},
       .y = {.title = "Probability density", .from_zero = true},
       .layers = {line}});
}

report::Figure BestModels(const Findings& findings) {
  Layer bars{.mark = Mark::kBars, .y = findings.BestModelCounts()};
  bars.x.resize(bars.y.size());
  std::iota(bars.x.begin(), bars.x.end(), 0);
  return report::Draw(
      "best-models",
      "How often each model fits best. These are not populations: noise spreads them, "
      "and piles them up at the ends of a path.",
      {.x = {.title = "Model", .whole_numbers = true},
       .y = {.title = "Particles", .from_zero = true, .whole_numbers = true},
       .layers = {bars}});
}

report::Facts Facts(const Findings& findings) {
  const Plan& plan = findings.plan;
  const Calibration& calibration = findings.calibration;
  return {
      {{"Particles scored", absl::StrCat(findings.scored.size())},
       {"Models", absl::StrCat(plan.models.entries.size(), ", as ", Describe(plan.models.kind))},
       {"Box", absl::StrFormat("%d × %.4g Å", plan.box_pixels, plan.pixel_angstrom)},
       {"Band limit", absl::StrFormat("%.1f Å", calibration.band_limit_angstrom)},
       {"B-factor", absl::StrFormat("%.0f Å²", calibration.b_factor_angstrom2)},
       {"Contrast", calibration.contrast_sign > 0 ? "bright" : "dark"},
       {"Shift spread", absl::StrFormat("%.1f Å", calibration.shift_scale_angstrom)}}};
}

}  // namespace

Picture MakePicture(const Particle& particle, std::span<const float> projection, int box_pixels) {
  const int factor = (box_pixels + 127) / 128;
  Picture picture{.row = particle.row,
                  .size = box_pixels / factor,
                  .image = Binned(particle.image, box_pixels, factor),
                  .projection = Binned(projection, box_pixels, factor)};
  // Each pair of passes adds a variance of half a pixel; the aim is a width of a 50th of the box.
  const int pairs = std::lround(2 * std::pow(picture.size / 50.0, 2));
  for (int pass = 0; pass < 2 * pairs; ++pass)
    picture.image = SmoothAndTranspose(picture.image, picture.size);
  return picture;
}

absl::StatusOr<report::Section> ReportSection(const Findings& findings) {
  report::Section section{.title = "Likelihood", .blocks = {Facts(findings)}};
  std::vector<report::Block>& blocks = section.blocks;
  for (const std::string& note : findings.plan.notes) blocks.emplace_back(report::Warning{note});
  THAW_ASSIGN_OR_RETURN(report::Gallery gallery, Gallery(findings));
  blocks.emplace_back(std::move(gallery));
  blocks.emplace_back(ViewCoverage(findings));
  if (findings.plan.models.entries.size() > 1) blocks.emplace_back(BestModels(findings));
  blocks.emplace_back(Histogram(
      findings, "signal", "Signal (noise deviations)",
      "Each particle's correlation with its best projection. A search finds some even in noise.",
      &ParticleScore::signal_to_noise));
  blocks.emplace_back(Histogram(findings, "shifts", "Distance from the centre of the box (Å)",
                                "Most probable centring errors.", [](const ParticleScore& score) {
                                  return std::hypot(score.pose.origin_x_angstrom,
                                                    score.pose.origin_y_angstrom);
                                }));
  blocks.emplace_back(NoiseSpectrum(findings));
  blocks.emplace_back(ContrastPrior(findings.calibration));
  if (findings.settings.defocus) {
    blocks.emplace_back(
        Histogram(findings, "defocus", "Change in defocus (µm)",
                  "Most probable defocus, relative to the centre of its prior.",
                  [](const ParticleScore& score) { return score.defocus_change_angstrom / 1e4; }));
  }
  report::Table models{.caption = "The models, in the order of the matrix's columns.",
                       .header = {"Model", "File", "Fits best"}};
  for (const double count : findings.BestModelCounts()) {
    const size_t i = models.rows.size();
    models.rows.push_back(
        {absl::StrCat(i), findings.plan.models.entries[i].name, absl::StrFormat("%.0f", count)});
  }
  blocks.emplace_back(std::move(models));
  return section;
}

}  // namespace thaw::likelihood
