#include "worker/stages/refine/results.h"

#include <algorithm>
#include <numeric>

#include "absl/strings/str_format.h"
#include "nlohmann/json.hpp"
#include "worker/imaging/local_resolution.h"
#include "worker/io/mrc.h"
#include "worker/io/report/histogram.h"
#include "worker/io/report/slices.h"
#include "worker/stages/particles/output_table.h"
#include "worker/stages/reconstruct/reconstruct.h"
#include "worker/stages/refine/references.h"

namespace thaw::refine {
namespace {

std::string Angstroms(double value) { return absl::StrFormat("%.1f Å", value); }

std::string EncodePoses(const Results& results, const io::ParticleTable& table) {
  const Alignment left_out;
  std::vector<const Alignment*> by_row(table.rows.size(), &left_out);
  for (const Alignment& one : results.alignments) by_row[one.row] = &one;
  std::vector<particles::Column> columns = particles::PoseColumns(table, [&](int64_t row) {
    return by_row[row]->draws.empty() ? std::nullopt : std::optional(by_row[row]->pose);
  });
  columns.push_back({"rlnRandomSubset", [&](int64_t row) { return table.rows[row].half + 1; }, 0});
  columns.push_back(
      {"thawLogLikelihood", [&](int64_t row) { return by_row[row]->log_likelihood; }});
  columns.push_back(
      {"thawSignalToNoise", [&](int64_t row) { return by_row[row]->signal_to_noise; }});
  if (results.plan.layout.has_sites) {
    columns.push_back(
        {"thawRightSideOut", [&](int64_t row) { return by_row[row]->right_side_out; }, 3});
  }
  return particles::EncodeStar(table, columns, particles::AllRows(table));
}

report::Figure Progress(const Results& results) {
  report::Layer line;
  for (const Iteration& one : results.state.history) {
    line.x.push_back(line.x.size() + 1);
    line.y.push_back(results.plan.layout.box_angstrom() / one.resolution_shell);
  }
  return report::Draw("iterations", "Within the mask. Early iterations take only some particles.",
                      {.x = {.title = "Iteration", .whole_numbers = true},
                       .y = {.title = "Resolution (Å)", .from_zero = true},
                       .layers = {line}});
}

report::Figure Tilts(const Alignments& alignments) {
  std::vector<double> cosines;
  for (const Alignment& one : alignments) {
    if (!one.draws.empty()) cosines.push_back(std::cos(Radians(one.draws[0].tilt_degrees)));
  }
  return report::Draw("views", "Even views give even bars. Side views are in the middle.",
                      {.x = {.title = "Cosine of the tilt"},
                       .y = {.title = "Particles", .from_zero = true},
                       .layers = {report::CountedBars(cosines, -1, 1, 20)}});
}

// The local resolutions of the protein's voxels, ascending.
std::vector<double> WithinProtein(const Volume& local, const Volume& map) {
  const float level = 0.25F * std::ranges::max(map.values);
  std::vector<double> values;
  for (size_t i = 0; i < map.values.size(); ++i) {
    if (map.values[i] >= level) values.push_back(local.values[i]);
  }
  std::ranges::sort(values);
  return values;
}

absl::StatusOr<report::Section> MapSection(const Results& results, nlohmann::ordered_json& summary,
                                           TaskContext& context) {
  const Reconstruction& maps = results.maps;
  const double box_angstrom = results.plan.layout.box_angstrom();
  const double plain = box_angstrom / ResolutionShell(maps.fsc);
  const MaskedHalves masked(maps);
  const double within_mask = box_angstrom / ResolutionShell(masked.fsc);
  const Volume local = LocalResolution(maps.halves[0], maps.halves[1], within_mask);
  const std::vector<double> of_protein = WithinProtein(local, maps.map);
  const double median = of_protein[of_protein.size() / 2];
  context.Result("map.mrc", Blob(io::EncodeMrcMap(maps.map)));
  context.Result("half1.mrc", Blob(io::EncodeMrcMap(maps.halves[0])));
  context.Result("half2.mrc", Blob(io::EncodeMrcMap(maps.halves[1])));
  context.Result("mask.mrc", Blob(io::EncodeMrcMap(masked.mask)));
  context.Result("local_resolution.mrc", Blob(io::EncodeMrcMap(local)));
  context.Result("fsc.csv", Blob(reconstruct::FscTable(maps.fsc, box_angstrom)));

  const int64_t used = std::ranges::count_if(
      results.alignments, [](const Alignment& one) { return !one.draws.empty(); });
  const double shared = box_angstrom / results.plan.shared_shell;
  const char* protein = results.plan.sign > 0 ? "bright" : "dark";
  summary = {{"particles", used},
             {"protein", protein},
             {"iterations", results.state.history.size()},
             {"voxel_angstrom", maps.map.voxel_angstrom},
             {"resolution_angstrom", plain},
             {"masked_resolution_angstrom", within_mask},
             {"median_local_resolution_angstrom", median},
             {"halves_shared_to_angstrom", shared},
             {"shift_scale_angstrom", results.state.shift_scale_angstrom}};
  for (const Iteration& one : results.state.history) {
    summary["history"].push_back({{"particles", one.particles},
                                  {"resolution_angstrom", box_angstrom / one.resolution_shell},
                                  {"fsc_area", one.fsc_area}});
  }
  context.Conclude(
      absl::StrFormat("Refined %d particles to %.1f A (FSC 0.143; %.1f A within a mask).", used,
                      plain, within_mask));

  report::Section section{"Map"};
  if (plain > shared / 1.2) {
    const std::string warning = absl::StrFormat(
        "The halves share their detail to %.0f A and agree on little more, so the map may only "
        "echo "
        "its start",
        shared);
    context.Warn(warning);
    section.blocks.emplace_back(report::Warning{warning + "."});
  }
  report::Gallery gallery{.caption = "Slices across z, y and x, each through the densest plane."};
  THAW_ASSIGN_OR_RETURN(gallery.items.emplace_back(), report::Slices(maps.map, "Regularised map"));
  if (results.restored) {
    THAW_ASSIGN_OR_RETURN(gallery.items.emplace_back(),
                          report::Slices(*results.restored, "With the membrane restored"));
  }
  const report::Facts facts{{{"Particles", absl::StrCat(used)},
                             {"Resolution", Angstroms(plain)},
                             {"Within a mask", Angstroms(within_mask)},
                             {"Halves independent beyond", Angstroms(shared)},
                             {"Symmetry", results.plan.symmetry},
                             {"Protein in the images", protein}}};
  const double worst = std::max(of_protein[0.99 * of_protein.size()], of_protein[0] + 1);
  section.blocks.insert(
      section.blocks.end(),
      {facts, gallery, reconstruct::FscFigure(maps.fsc, box_angstrom),
       report::Draw("local", "Where the halves' local correlation falls to 0.5.",
                    {.x = {.title = "Local resolution (Å)"},
                     .y = {.title = "Voxels of protein", .from_zero = true},
                     .layers = {report::CountedBars(of_protein, of_protein[0], worst, 20)}}),
       Progress(results), Tilts(results.alignments)});
  return section;
}

report::Section MembraneSection(const Results& results, nlohmann::ordered_json& summary,
                                TaskContext& context) {
  std::vector<double> sides;
  for (const Alignment& one : results.alignments) {
    if (one.right_side_out >= 0) sides.push_back(one.right_side_out);
  }
  const double count = std::max<double>(sides.size(), 1);
  const double share = std::reduce(sides.begin(), sides.end()) / count;
  const double clear =
      std::ranges::count_if(sides, [](double side) { return std::abs(side - 0.5) > 0.4; }) / count;
  summary["right_side_out_share"] = share;
  summary["membrane_z_angstrom"] = results.state.membrane_z_angstrom;
  context.Conclude(absl::StrFormat("%.0f%% are right side out; the membrane is at z = %.0f A.",
                                   100 * share, results.state.membrane_z_angstrom));
  return {
      "Membrane",
      {report::Facts{{{"On vesicles", absl::StrCat(sides.size())},
                      {"Right side out", absl::StrFormat("%.0f%%", 100 * share)},
                      {"Side at least 90% sure", absl::StrFormat("%.0f%%", 100 * clear)},
                      {"Middle of the bilayer, z", Angstroms(results.state.membrane_z_angstrom)}}},
       report::Draw("sides",
                    "Right side out means that the map's +z points out of the vesicle. Top "
                    "views cannot tell.",
                    {.x = {.title = "Probability of being right side out"},
                     .y = {.title = "Particles", .from_zero = true},
                     .layers = {report::CountedBars(sides, 0, 1, 10)}})}};
}

}  // namespace

absl::Status Publish(const Results& results, const particles::ParticleSet& set,
                     TaskContext& context) {
  nlohmann::ordered_json summary;
  std::vector<report::Section> sections;
  THAW_ASSIGN_OR_RETURN(sections.emplace_back(), MapSection(results, summary, context));
  if (results.plan.layout.has_sites) sections.push_back(MembraneSection(results, summary, context));
  if (results.restored) {
    context.Result("restored.mrc", Blob(io::EncodeMrcMap(*results.restored)));
    summary["disc_diameter_angstrom"] = results.disc_angstrom;
  }
  const int64_t blank = results.plan.layout.particles - summary["particles"].get<int64_t>();
  if (blank > 0) context.Warn(absl::StrCat(set.file, ": left out ", blank, " blank images"));
  context.Summarize("refine", summary);
  context.Result("poses.star", Blob(EncodePoses(results, set.table)));
  context.Result("report.html", Blob(report::RenderHtml("Refinement", set.file, sections)));
  return absl::OkStatus();
}

}  // namespace thaw::refine
