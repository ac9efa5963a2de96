#include "worker/stages/subspace/results.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_format.h"
#include "nlohmann/json.hpp"
#include "worker/imaging/map_filters.h"
#include "worker/imaging/reconstruction.h"
#include "worker/io/mrc.h"
#include "worker/io/npy.h"
#include "worker/io/report/chart.h"
#include "worker/io/report/slices.h"
#include "worker/stages/reconstruct/reconstruct.h"

namespace thaw::subspace {
namespace {

using report::Layer;
using report::Mark;

constexpr int kBins = 48;

// Figures that the summary and the report share.
struct Digest {
  int64_t placed = 0;  // Without those set aside as junk.
  int64_t set_aside = 0;
  double junk_share = 0;
  int signal = 0;  // Among the dimensions asked for.
  std::vector<double> variances;
  std::vector<double> resolved;  // The share of each variance that a particle's image resolves.
  double band_angstrom = 0;
};

Digest Digested(const Findings& findings) {
  const int d = findings.dimensions;
  const Embedding& embedding = findings.embedding;
  const Frame& frame = findings.components.basis.frame;
  Digest digest{.signal = std::min(d, findings.components.signal),
                .variances = std::vector<double>(d),
                .resolved = std::vector<double>(d),
                .band_angstrom = frame.box_pixels * frame.pixel_angstrom / frame.band()};
  for (size_t row = 0; row < embedding.contrast.size(); ++row) {
    if (std::isnan(embedding.contrast[row])) continue;
    digest.junk_share += findings.screening.rows[row].junk.probability;
    if (findings.screening.IsDropped(row)) {
      ++digest.set_aside;
      continue;
    }
    ++digest.placed;
    for (int j = 0; j < d; ++j)
      digest.resolved[j] += 1 - embedding.covariances[(row * d + j) * d + j];
  }
  digest.junk_share /= digest.placed + digest.set_aside;
  for (int j = 0; j < d; ++j) {
    digest.resolved[j] /= digest.placed;
    digest.variances[j] = std::pow(findings.components.deviations[j], 2);
  }
  return digest;
}

// Counts on a grid between the 1% and 99% quantiles of every `stride`th value.
class Bins {
 public:
  Bins(std::span<const double> values, int stride) : values_(values), stride_(stride) {
    std::vector<double> sorted;
    for (size_t i = 0; i < values.size(); i += stride) {
      if (!std::isnan(values[i])) sorted.push_back(values[i]);
    }
    if (sorted.empty()) sorted.push_back(0);
    std::ranges::sort(sorted);
    low_ = sorted[sorted.size() / 100];
    width_ = std::max((sorted[sorted.size() - 1 - sorted.size() / 100] - low_) / kBins, 1e-30);
  }

  size_t rows() const { return (values_.size() + stride_ - 1) / stride_; }
  double Centre(int bin) const { return low_ + (bin + 0.5) * width_; }
  // Negative outside the grid.
  int Of(size_t row) const {
    const double place = (values_[row * stride_] - low_) / width_;
    return place >= 0 && place < kBins ? static_cast<int>(place) : -1;
  }

 private:
  std::span<const double> values_;
  int stride_;
  double low_, width_;
};

report::Figure Histogram(const std::string& name, const std::string& caption,
                         const std::string& title, const Bins& bins) {
  Layer bars{.mark = Mark::kBars, .x = std::vector<double>(kBins), .y = std::vector<double>(kBins)};
  for (int bin = 0; bin < kBins; ++bin) bars.x[bin] = bins.Centre(bin);
  for (size_t row = 0; row < bins.rows(); ++row) {
    if (bins.Of(row) >= 0) ++bars.y[bins.Of(row)];
  }
  return report::Draw(
      name, caption,
      {.x = {title}, .y = {.title = "Particles", .from_zero = true}, .layers = {bars}});
}

std::string AxisTitle(int j) { return absl::StrCat("Component ", j + 1, " (standard deviations)"); }

// Posterior means bunch at the ends of a motion, which would look like states.
report::Figure LatentMap(const Findings& findings, int across, int up) {
  const std::span<const double> coordinates = findings.embedding.unbiased;
  const Bins x(coordinates.subspan(across), findings.dimensions);
  const Bins y(coordinates.subspan(up), findings.dimensions);
  Layer cells{.mark = Mark::kCells, .label = "Particles", .z = std::vector<double>(kBins * kBins)};
  for (int cell = 0; cell < kBins * kBins; ++cell) {
    cells.x.push_back(x.Centre(cell % kBins));
    cells.y.push_back(y.Centre(cell / kBins));
  }
  for (size_t row = 0; row < x.rows(); ++row) {
    if (x.Of(row) >= 0 && y.Of(row) >= 0) ++cells.z[y.Of(row) * kBins + x.Of(row)];
  }
  return report::Draw(
      absl::StrCat("latent_", across + 1, "_", up + 1),
      "Unbiased coordinates: the true landscape, blurred by noise.",
      {.x = {AxisTitle(across)}, .y = {AxisTitle(up)}, .layers = {cells}, .height_pixels = 360});
}

std::vector<report::Figure> Spectrum(const Findings& findings, const Digest& digest) {
  const Components& components = findings.components;
  std::vector<Layer> variances = {{.mark = Mark::kBars, .label = "Signal"},
                                  {.mark = Mark::kBars, .label = "Not reproduced", .colour = -1}};
  std::vector<Layer> correlations = variances;
  for (int j = 0; j < findings.dimensions; ++j) {
    const int kind = j < digest.signal ? 0 : 1;
    variances[kind].x.push_back(j + 1);
    variances[kind].y.push_back(digest.variances[j]);
    correlations[kind].x.push_back(j + 1);
    correlations[kind].y.push_back(components.correlations[j]);
  }
  for (auto* layers : {&variances, &correlations}) {
    std::erase_if(*layers, [](const Layer& layer) { return layer.x.empty(); });
  }
  correlations.push_back({.mark = Mark::kDashed,
                          .x = {0.5, findings.dimensions + 0.5},
                          .y = {findings.threshold, findings.threshold},
                          .colour = 1});
  const report::Axis axis{.title = "Component", .whole_numbers = true};
  return {report::Draw("spectrum", "The variance of the density along each component.",
                       {axis, {.title = "Variance", .from_zero = true}, variances}),
          report::Draw("half_sets",
                       "Each half set is fitted on its own. A component is signal if its two "
                       "versions correlate above the line.",
                       {axis, {.title = "Half-set correlation", .from_zero = true}, correlations})};
}

report::Figure NoiseFigure(const Basis& basis) {
  const Frame& frame = basis.frame;
  Layer curve;
  for (int k = 1; k <= frame.band(); ++k) {
    curve.x.push_back(k / (frame.box_pixels * frame.pixel_angstrom));
    curve.y.push_back(basis.noise[k * k] / std::pow(frame.box_pixels, 2));
  }
  return report::Draw("noise", "What the model leaves unexplained. White noise would lie at 1.",
                      {{.title = "Frequency (1/Å)", .from_zero = true},
                       {.title = "Noise power", .from_zero = true},
                       {curve}});
}

// Writes the maps, and gives each component's sign and scale: the factor for its coordinate.
absl::StatusOr<std::vector<double>> WriteMaps(const Findings& findings, report::Section& section,
                                              TaskContext& context) {
  const Basis& basis = findings.components.basis;
  const Volume& mean = findings.mean;
  const double cube = std::pow(basis.frame.box_pixels, 3);
  Volume variance{mean.size, mean.voxel_angstrom, std::vector<float>(mean.values.size())};
  report::Gallery components{.caption =
                                 "Eigenvolumes. Density moves from dark to bright as the "
                                 "coordinate grows. Slices go across z, y and x."};
  std::vector<double> factors;
  for (int j = 0; j < findings.dimensions; ++j) {
    Volume map = Resampled({basis.frame.size, 1, basis.columns[j + 1]}, mean.size);
    map.voxel_angstrom = mean.voxel_angstrom;
    const double deviation = findings.components.deviations[j];
    // The sign is arbitrary: let the strongest voxel be positive.
    const auto [least, greatest] = std::ranges::minmax(map.values);
    const int sign = greatest >= -least ? 1 : -1;
    const float scale = deviation > 0 ? sign / (cube * deviation) : 0;
    for (size_t i = 0; i < map.values.size(); ++i) {
      map.values[i] *= scale;
      variance.values[i] += std::pow(map.values[i] * deviation, 2);
    }
    factors.push_back(findings.sign * sign * deviation);
    context.Result(absl::StrFormat("eigenvolumes/%02d.mrc", j + 1), Blob(io::EncodeMrcMap(map)));
    const char* verdict = j < findings.components.signal ? "" : ", not reproduced";
    THAW_ASSIGN_OR_RETURN(
        components.items.emplace_back(),
        report::Slices(map, absl::StrCat("Component ", j + 1, verdict), report::Shades::kSigned));
  }

  report::Gallery others{.caption = "The mean, where it varies, and the mask within which it may."};
  for (const auto& [name, map] : std::initializer_list<std::pair<std::string, const Volume*>>{
           {"mean", &mean}, {"variance", &variance}, {"mask", &findings.mask}}) {
    std::string bytes = io::EncodeMrcMap(*map);
    io::SetMrcLabels(findings.labels, bytes);
    context.Result(name + ".mrc", Blob(std::move(bytes)));
    THAW_ASSIGN_OR_RETURN(others.items.emplace_back(), report::Slices(*map, name + ".mrc"));
  }
  section.blocks = {components, others,
                    reconstruct::FscFigure(findings.fsc, mean.size * mean.voxel_angstrom),
                    NoiseFigure(basis)};
  return factors;
}

// Puts the embedding in the maps' units.
void Rescale(Embedding& embedding, const std::vector<double>& factors) {
  const size_t d = factors.size();
  for (size_t i = 0; i < embedding.coordinates.size(); ++i) {
    embedding.coordinates[i] *= factors[i % d];
    embedding.unbiased[i] *= factors[i % d];
    for (size_t j = 0; j < d; ++j) {
      embedding.covariances[i * d + j] *= factors[i % d] * factors[j];
      embedding.precisions[i * d + j] /= factors[i % d] * factors[j];
    }
  }
}

void Summarize(const Findings& findings, const Digest& digest, TaskContext& context) {
  nlohmann::ordered_json components = nlohmann::ordered_json::array();
  for (int j = 0; j < findings.dimensions; ++j) {
    components.push_back({{"variance", digest.variances[j]},
                          {"half_set_correlation", findings.components.correlations[j]},
                          {"signal", j < digest.signal},
                          {"resolved_share", digest.resolved[j]}});
  }
  const double box_angstrom = findings.mean.size * findings.mean.voxel_angstrom;
  context.Summarize("subspace",
                    {{"particles", digest.placed},
                     {"junk_share", digest.junk_share},
                     {"set_aside_as_junk", digest.set_aside},
                     {"symmetry", findings.screening.symmetry},
                     {"symmetry_relaxed", findings.screening.relaxed},
                     {"protein", findings.sign > 0 ? "bright" : "dark"},
                     {"mean_resolution_angstrom", box_angstrom / ResolutionShell(findings.fsc)},
                     {"band_angstrom", digest.band_angstrom},
                     {"contrast_deviation", std::sqrt(findings.components.basis.contrast_variance)},
                     {"signal_threshold", findings.threshold},
                     {"prior_gaussians", findings.embedding.gaussians},
                     {"significant_components", digest.signal},
                     {"components", components}});
}

std::string SymmetryText(const Screening& screening) {
  if (screening.symmetry == "C1") return "none";
  return screening.symmetry +
         (screening.relaxed ? ", relaxed" : ", with the poses left as they are");
}

std::string Caution(const Findings& findings) {
  const int signal = findings.components.signal;
  if (signal == 0) {
    return "no component is reproduced between the half sets: the molecule is rigid, or its motion "
           "too faint for these particles, and the coordinates are noise";
  }
  if (signal <= findings.dimensions) return "";
  return absl::StrFormat("at least %d components are signal: raise --dims to see them all", signal);
}

}  // namespace

absl::Status WriteResults(Findings findings, TaskContext& context) {
  const int d = findings.dimensions;
  const Digest digest = Digested(findings);
  Embedding& embedding = findings.embedding;
  report::Section maps{"Maps"};
  THAW_ASSIGN_OR_RETURN(const std::vector<double> factors, WriteMaps(findings, maps, context));
  std::vector<double> signs(d), deviations(d);
  for (int j = 0; j < d; ++j) {
    signs[j] = std::copysign(1.0, factors[j]);
    deviations[j] = std::abs(factors[j]);
  }
  Rescale(embedding, signs);

  report::Section spectrum{"Components"};
  spectrum.blocks.emplace_back(report::Facts{
      {{"Particles", absl::StrCat(digest.placed)},
       {"Junk",
        absl::StrFormat("%.1f%%; %d images set aside", 100 * digest.junk_share, digest.set_aside)},
       {"Symmetry of the mean", SymmetryText(findings.screening)},
       {"Components that are signal", absl::StrFormat("%d of %d", digest.signal, d)},
       {"Detail compared", absl::StrFormat("%.1f Å", digest.band_angstrom)},
       {"Spread of contrast",
        absl::StrFormat("%.0f%%", 100 * std::sqrt(findings.components.basis.contrast_variance))},
       {"Protein in the images", findings.sign > 0 ? "bright" : "dark"}}});
  if (const std::string caution = Caution(findings); !caution.empty()) {
    context.Warn(caution);
    spectrum.blocks.emplace_back(report::Warning{absl::StrCat("Note: ", caution, ".")});
  }
  for (const report::Figure& figure : Spectrum(findings, digest))
    spectrum.blocks.emplace_back(figure);

  std::vector<double> junk(findings.screening.rows.size()), fit(junk.size());
  for (size_t row = 0; row < junk.size(); ++row) {
    junk[row] = findings.screening.rows[row].junk.probability;
    fit[row] = findings.screening.rows[row].junk.fit;
  }
  report::Section particles{"Particles"};
  particles.blocks = {
      Histogram("coordinate_1", "The first unbiased coordinate, noise included.", AxisTitle(0),
                Bins(embedding.unbiased, d)),
      Histogram("contrast", "The factor from volume to image, over its mean.", "Contrast",
                Bins(embedding.contrast, 1)),
      Histogram(
          "fit",
          "How each image's signal correlates with the mean's projection. Junk lies below 0.8.",
          "Fit", Bins(fit, 1))};
  for (int j = 1; j < std::min(d, std::max(2, digest.signal)); ++j) {
    particles.blocks.emplace_back(LatentMap(findings, j - 1, j));
  }
  context.Result("report.html", Blob(report::RenderHtml("Subspace", findings.table,
                                                        std::array{spectrum, particles, maps})));

  Rescale(embedding, deviations);
  const int64_t rows = embedding.contrast.size();
  const auto save = [&](const char* name, std::vector<double>&& given,
                        const std::vector<int64_t>& shape) {
    const std::vector<double> values = std::move(given);  // Freed once it is encoded.
    context.Result(name, Blob(io::EncodeNpy(values, shape)));
  };
  std::vector<double> signal(d);
  std::fill_n(signal.begin(), digest.signal, 1);
  findings.components.correlations.resize(d);
  save("coordinates.npy", std::move(embedding.coordinates), {rows, d});
  save("covariances.npy", std::move(embedding.covariances), {rows, d, d});
  save("unbiased_coordinates.npy", std::move(embedding.unbiased), {rows, d});
  save("precisions.npy", std::move(embedding.precisions), {rows, d, d});
  save("contrast.npy", std::move(embedding.contrast), {rows});
  save("junk.npy", std::move(junk), {rows});
  save("fit.npy", std::move(fit), {rows});
  save("variances.npy", std::vector(digest.variances), {d});
  save("half_set_correlations.npy", std::vector(findings.components.correlations), {d});
  save("signal.npy", std::move(signal), {d});
  Summarize(findings, digest, context);
  context.Conclude(absl::StrFormat("Placed %d particles. Components that are signal: %d of %d.",
                                   digest.placed, digest.signal, d));
  if (digest.set_aside > 0) {
    context.Conclude(absl::StrFormat("About %.0f%% of the images are junk; %d were set aside.",
                                     100 * digest.junk_share, digest.set_aside));
  }
  if (findings.screening.relaxed) {
    context.Conclude(absl::StrCat("The poses confused the mates of ", findings.screening.symmetry,
                                  "; poses.star has each particle at its most probable one."));
  }
  return absl::OkStatus();
}

}  // namespace thaw::subspace
