#include <algorithm>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "worker/io/report/chart.h"
#include "worker/stages/manifold/results.h"

namespace thaw::manifold {
namespace {

using report::Layer;
using report::Mark;

constexpr std::array kOrdinals = {"first", "second"};
constexpr std::array kCoordinateTitles = {"First coordinate", "Second coordinate"};
constexpr double kHighestShownKt = 6;

report::Facts Headline(const Findings& findings) {
  const Propagated& propagated = findings.propagated;
  report::Facts facts{
      {{"Particles placed", absl::StrCat(findings.placed, " of ", findings.particles)},
       {"Coordinates", absl::StrCat(findings.dimensions)},
       {"Directions",
        absl::StrFormat("%d of %.1f°", propagated.directions.size(), propagated.width_degrees)},
       {"Compared to", absl::StrFormat("%.1f Å", propagated.resolution_angstrom)}}};
  if (findings.published || findings.dimensions == 0) return facts;
  facts.facts.push_back(
      {"Junk or faint", absl::StrFormat("%.1f%%", 100.0 * findings.misfits / findings.particles)});
  facts.facts.push_back({"In the occupancy", absl::StrCat(findings.occupancy.counted)});
  return facts;
}

void AddProfile(const Profile& profile, int coordinate, report::Section& section) {
  const bool corrected = profile.error > 0;
  Layer band{.mark = Mark::kBand, .label = "90% interval", .x = profile.positions};
  Layer energy_band = band, energy{.x = profile.positions};
  const double top = std::ranges::max(profile.density);
  for (size_t i = 0; i < profile.positions.size(); ++i) {
    const double spread = kIntervalInErrors * profile.log_deviation[i];
    band.y.push_back(profile.density[i] * std::exp(-spread));
    band.z.push_back(profile.density[i] * std::exp(spread));
    const double height = std::log(top / profile.density[i]);
    energy.y.push_back(height < kHighestShownKt ? height : NAN);
    energy_band.y.push_back(energy.y.back() - spread);
    energy_band.z.push_back(energy.y.back() + spread);
  }
  report::Chart occupancy{.x = {.title = kCoordinateTitles[coordinate]},
                          .y = {.title = "Share of the particles per unit", .from_zero = true},
                          .layers = {band,
                                     {.label = corrected ? "Corrected for noise" : "As measured",
                                      .x = profile.positions,
                                      .y = profile.density}}};
  if (corrected) {
    occupancy.layers.push_back({.mark = Mark::kDashed,
                                .label = "As measured",
                                .x = profile.positions,
                                .y = profile.raw_density,
                                .colour = -1});
  }
  section.blocks.emplace_back(report::Draw(
      absl::StrCat("occupancy_", coordinate + 1),
      corrected
          ? absl::StrFormat("Occupancy. One particle's coordinate is good to ±%.2f.", profile.error)
          : "Occupancy. The published coordinate crowds particles at its ends.",
      occupancy));
  section.blocks.emplace_back(report::Draw(
      absl::StrCat("free_energy_", coordinate + 1), "Free energy, above the deepest well.",
      {.x = occupancy.x, .y = {.title = "Free energy (kT)"}, .layers = {energy_band, energy}}));
}

void AddJointMap(const Occupancy& occupancy, report::Section& section) {
  constexpr int kSide = 49;
  const std::vector<float> energy = landscape::FreeEnergy(occupancy.joint.shares);
  Layer cells{.mark = Mark::kCells, .label = "Free energy (kT)"};
  for (int i = 0; i < kSide * kSide; ++i) {
    const int column = i % kSide, row = i / kSide;
    cells.x.push_back(column * 1.2 / (kSide - 1) - 0.1);
    cells.y.push_back(row * 1.2 / (kSide - 1) - 0.1);
    cells.z.push_back(
        std::min(kHighestShownKt, EnergyAt(occupancy.joint, energy, {cells.x[i], cells.y[i]})));
  }
  Layer line{.colour = 1}, nodes{.mark = Mark::kPoints, .colour = 1}, heights;
  for (const Spot& spot : occupancy.path) {
    line.x.push_back(spot.point[0]);
    line.y.push_back(spot.point[1]);
    heights.x.push_back(heights.y.size() / (occupancy.path.size() - 1.0));
    heights.y.push_back(spot.energy_kt);
  }
  for (const Spot& spot : occupancy.nodes) {
    nodes.x.push_back(spot.point[0]);
    nodes.y.push_back(spot.point[1]);
  }
  section.blocks.emplace_back(
      report::Draw("free_energy_2d",
                   "Both coordinates, with the least-action path and the places of its volumes.",
                   {.x = {.title = kCoordinateTitles[0]},
                    .y = {.title = kCoordinateTitles[1]},
                    .layers = {cells, line, nodes},
                    .height_pixels = 390}));
  section.blocks.emplace_back(report::Draw("path", "Free energy along the path.",
                                           {.x = {.title = "Share of the path's length"},
                                            .y = {.title = "Free energy (kT)", .from_zero = true},
                                            .layers = {heights},
                                            .height_pixels = 390}));
}

report::Section LandscapeSection(const Findings& findings) {
  report::Section section{"Landscape", {Headline(findings)}};
  if (findings.dimensions == 0) {
    section.blocks.emplace_back(report::Warning{
        absl::StrFormat("No motion was found: the half sets' maps of the best candidate correlate "
                        "by only %.2f. The molecule "
                        "may be rigid, or its motion too faint for this many particles.",
                        findings.correlations[0])});
  }
  if (findings.dimensions > 1) AddJointMap(findings.occupancy, section);
  for (int c = 0; c < findings.dimensions; ++c)
    AddProfile(findings.occupancy.profiles[c], c, section);
  return section;
}

report::Figure SphereFigure(const Propagated& propagated, int coordinate) {
  std::vector<Layer> layers = {{.mark = Mark::kPoints, .label = "Blind or dropped", .colour = -1},
                               {.mark = Mark::kPoints, .label = "Sees the motion"},
                               {.mark = Mark::kPoints, .label = "Anchor", .colour = 1}};
  for (size_t d = 0; d < propagated.directions.size(); ++d) {
    const Label& label = propagated.labellings[coordinate].labels[d];
    Layer& layer = layers[label.anchor != Label::kNone ? 2 : label.sees()];
    layer.x.push_back(propagated.directions[d].rot_degrees);
    layer.y.push_back(propagated.directions[d].tilt_degrees);
  }
  std::erase_if(layers, [](const Layer& layer) { return layer.x.empty(); });
  return report::Draw(
      absl::StrCat("directions_", coordinate + 1),
      absl::StrCat("The directions, for the ", kOrdinals[coordinate], " coordinate."),
      {.x = {.title = "Rot (degrees)"}, .y = {.title = "Tilt (degrees)"}, .layers = layers});
}

report::Section PropagationSection(const Findings& findings) {
  const Propagated& propagated = findings.propagated;
  const bool tried = !propagated.trials.empty();
  const auto percent = [](const std::array<double, 2>& value) {
    return absl::StrFormat("%.1f%% ± %.1f", 100 * value[0], 100 * value[1]);
  };
  report::Section section{"Propagation"};
  report::Table table{.header = {"Coordinate", "Directions that see it", "Sweeps", "Same in trials",
                                 "Half sets' correlation", "Signal to noise"}};
  for (int c = 0; c < std::max(1, findings.dimensions); ++c) {
    const Labelling& labelling = propagated.labellings[c];
    section.blocks.emplace_back(SphereFigure(propagated, c));
    table.rows.push_back(
        {kOrdinals[c], absl::StrCat(findings.Seeing(c), " of ", propagated.directions.size()),
         absl::StrCat(labelling.sweeps, labelling.converged ? "" : ", not converged"),
         tried ? percent(findings.Stability(c)) : "–",
         findings.published ? "–" : absl::StrFormat("%.2f", findings.correlations[c]),
         findings.published ? "–" : absl::StrFormat("%.1f", findings.signals[c])});
  }
  table.caption =
      "Signal to noise is the variance of the coordinate over that of one particle's error.";
  if (tried) {
    absl::StrAppend(&table.caption, " Each of the ", propagated.trials.size(),
                    " trials propagates again from up to ", Propagation::kTrialAnchors,
                    " random anchors. The NRMSE of the directions' summed occupancy is ",
                    percent(findings.Nrmse()), ".");
  }
  section.blocks.emplace_back(std::move(table));
  return section;
}

report::Section MoviesSection(const Findings& findings) {
  const Propagated& propagated = findings.propagated;
  report::Gallery gallery{
      .caption =
          "Each picture is one direction's movies, numbered from the top left. A movie rests on "
          "its last frame. The folder movies has every direction's.",
      .wide = true};
  for (size_t d = 0; d < propagated.directions.size(); ++d) {
    if (propagated.directions[d].animation.empty()) continue;
    std::string caption = absl::StrCat("Direction ", d + 1);
    for (int c = 0; c < std::max(1, findings.dimensions); ++c) {
      const Label& label = propagated.labellings[c].labels[d];
      absl::StrAppend(&caption, c == 0 ? ": " : ", ", kOrdinals[c], " ",
                      label.state < 0 ? "none" : absl::StrFormat("%+d", label.SignedMovie()),
                      label.anchor != Label::kNone      ? " (anchor)"
                      : label.sees() || label.state < 0 ? ""
                                                        : " (blind)");
    }
    gallery.items.push_back({{propagated.directions[d].animation}, std::move(caption)});
  }
  return {
      "Movies",
      {report::Paragraph{
           "To follow another motion, write a table with the header direction,role,movie and a row "
           "such as 1,first,-2, where a minus sign reverses the movie. The row 3,reject,0 drops a "
           "direction. Repeat the command with --anchors and the same --out, and it starts at the "
           "propagation."},
       std::move(gallery)}};
}

}  // namespace

std::vector<report::Section> ReportSections(const Findings& findings,
                                            std::span<const NodeVolume> volumes) {
  report::Gallery gallery{
      .caption =
          "Along the path, from the raw particles: slices across z, y and x, and the "
          "resolution at which the half sets correlate by 0.143."};
  for (const NodeVolume& volume : volumes) {
    gallery.items.push_back({volume.slices.pngs, absl::StrFormat("%s, %.1f Å", volume.file,
                                                                 volume.resolution_angstrom)});
  }
  return {LandscapeSection(findings),
          PropagationSection(findings),
          MoviesSection(findings),
          {"Volumes", {std::move(gallery)}}};
}

}  // namespace thaw::manifold
