#include "worker/stages/path/results.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "worker/compute/parallel.h"
#include "worker/io/csv.h"
#include "worker/io/report/chart.h"
#include "worker/io/structure_text.h"

namespace thaw::path {
namespace {

using report::Chart;
using report::Mark;

constexpr float kClashAngstrom = 3;
constexpr double kUnevenRatio = 2;  // Of the longest step to the median one.
constexpr int kPicturePixels = 200;

struct Measured {
  std::string file;
  double step_angstrom = NAN;  // From the previous node, along a grid's second axis.
  double to_first_angstrom = 0, to_last_angstrom = 0;
  int clashes = 0;
};

std::string Padded(int index, int count) {
  return absl::StrFormat("%0*d", std::max<int>(2, absl::StrCat(count - 1).size()), index);
}

std::string StemOf(const Path& path, int node) {
  const int width = path.sizes.back();
  return absl::StrCat(path.sizes.size() == 2 ? Padded(node / width, path.sizes[0]) + "_" : "",
                      Padded(node % width, width));
}

absl::StatusOr<std::vector<Measured>> WriteNodes(const Path& path, TaskContext& context) {
  const std::vector<int> trace = Trace(path.atoms);
  const bool as_pdb = std::ranges::all_of(
      path.nodes, [&](const Shape& node) { return io::FitsPdb(Placed(path.atoms, node)); });
  const int count = path.nodes.size();
  std::vector<Measured> nodes(count);
  std::vector<std::string> models(count), bead_lists(count);
  THAW_RETURN_IF_ERROR(ParallelFor(count, [&](int m) {
    const std::vector<io::Atom> atoms = Placed(path.atoms, path.nodes[m]);
    models[m] = as_pdb ? io::PdbText(atoms) : io::MmcifText(atoms);
    if (path.belt) bead_lists[m] = path.belt->BeadList(atoms, path.beads_by_residue);
    const Shape own = Part(path.nodes[m], trace);
    const auto rmsd = [&](int other) { return Rmsd(Part(path.nodes[other], trace), own); };
    nodes[m] = {"", m % path.sizes.back() == 0 ? NAN : rmsd(m - 1), rmsd(0), rmsd(count - 1)};
    for (const auto& [i, j] : PairsWithin(own, kClashAngstrom)) {
      nodes[m].clashes += j > i + 1 && atoms[trace[i]].is_alpha_carbon;
    }
    return absl::OkStatus();
  }));
  for (int m = 0; m < count; ++m) {
    nodes[m].file = absl::StrCat(path.belt ? "without_belt/" : "nodes/", StemOf(path, m),
                                 as_pdb ? ".pdb" : ".cif");
    context.Result(nodes[m].file, Blob(std::move(models[m])));
    if (!path.belt) continue;
    nodes[m].file = absl::StrCat("nodes/", StemOf(path, m), ".txt");
    context.Result(nodes[m].file, Blob(std::move(bead_lists[m])));
  }
  return nodes;
}

std::string NodesCsv(const Path& path, std::span<const Measured> nodes) {
  std::string csv = "node,file,source,step,rmsd_to_first,rmsd_to_last,clashes\n";
  for (size_t m = 0; m < nodes.size(); ++m) {
    const Measured& node = nodes[m];
    absl::StrAppendFormat(&csv, "%d,%s,%s,%.4f,%.4f,%.4f,%d\n", m, node.file,
                          io::CsvText(path.sources.empty() ? "" : path.sources[m]),
                          node.step_angstrom, node.to_first_angstrom, node.to_last_angstrom,
                          node.clashes);
  }
  return csv;
}

// Seen along x × y, with y upward.
absl::StatusOr<std::string> Picture(const Path& path, const Shape& node, const Vector3& x,
                                    const Vector3& y) {
  const Vector3 centre = Centre(path.nodes[path.nodes.size() / 2]);
  const Shape no_belt;
  const Shape& belt = path.belt ? path.belt->beads : no_belt;
  float reach = 0;
  for (const Shape* shape : {&path.nodes.front(), &path.nodes.back(), &belt}) {
    for (const Position& at : *shape) reach = std::max(reach, Length(VectorOf(at) - centre));
  }
  const float pixel_angstrom = 2 * (reach + 6) / kPicturePixels;
  const float sigma = std::max(1.6F / pixel_angstrom, 0.8F);
  std::vector<float> image(kPicturePixels * kPicturePixels);
  const auto paint = [&](const Position& position, float weight) {
    const Vector3 offset = (VectorOf(position) - centre) * (1 / pixel_angstrom);
    const float column = kPicturePixels / 2.0F + Dot(offset, x);
    const float row = kPicturePixels / 2.0F - Dot(offset, y);
    const auto end = [&](float middle) {
      return std::min<int>(middle + 3 * sigma, kPicturePixels);
    };
    for (int j = std::max(0.0F, row - 3 * sigma); j < end(row); ++j) {
      for (int i = std::max(0.0F, column - 3 * sigma); i < end(column); ++i) {
        image[j * kPicturePixels + i] +=
            weight *
            std::exp(-((i - column) * (i - column) + (j - row) * (j - row)) / (2 * sigma * sigma));
      }
    }
  };
  for (size_t i = 0; i < node.size(); ++i) {
    paint(node[i], path.atoms[i].is_whole_residue ? 73 : path.atoms[i].atomic_number);
  }
  for (const Position& bead : belt) paint(bead, path.belt->electrons);
  return report::GreyPng(image, kPicturePixels, 0, std::ranges::max(image));
}

absl::StatusOr<report::Gallery> Pictures(const Path& path) {
  const Vector3 special = path.belt             ? path.belt->normal
                          : path.hinges.empty() ? Vector3{0, 0, 1}
                                                : path.hinges[0].axis;
  const Vector3 across = Across(special);
  report::Gallery gallery{absl::StrCat("Projections along ",
                                       path.belt             ? "the membrane's normal"
                                       : path.hinges.empty() ? "z"
                                                             : "the first hinge's axis",
                                       ", and across it.")};
  for (const size_t node : {size_t{0}, path.nodes.size() / 2, path.nodes.size() - 1}) {
    THAW_ASSIGN_OR_RETURN(std::string along,
                          Picture(path, path.nodes[node], across, Cross(special, across)));
    THAW_ASSIGN_OR_RETURN(std::string side, Picture(path, path.nodes[node], across, special));
    gallery.items.push_back({{std::move(along), std::move(side)}, "Node " + StemOf(path, node)});
  }
  return gallery;
}

std::vector<report::Block> SpacingFigures(std::span<const Measured> nodes) {
  const report::Axis along{.title = "Node", .whole_numbers = true};
  Chart ends{along,
             {.title = "RMSD (Å)", .from_zero = true},
             {{Mark::kPoints, "To the first node"},
              {.mark = Mark::kPoints, .label = "To the last", .colour = 1}}};
  Chart steps{
      along, {.title = "RMSD from the previous node (Å)", .from_zero = true}, {{Mark::kPoints}}};
  for (size_t m = 0; m < nodes.size(); ++m) {
    for (report::Layer* layer : {&ends.layers[0], &ends.layers[1], &steps.layers[0]}) {
      layer->x.push_back(m);
    }
    ends.layers[0].y.push_back(nodes[m].to_first_angstrom);
    ends.layers[1].y.push_back(nodes[m].to_last_angstrom);
    steps.layers[0].y.push_back(nodes[m].step_angstrom);
  }
  return {Draw("ends", "How far each node is from the ends, over one atom a residue.", ends),
          Draw("steps", "A profile takes the nodes to be evenly spaced.", steps)};
}

report::Section WriteReference(const Placements& reference, int nodes, TaskContext& context) {
  std::vector<int> counts(nodes);
  std::string frames = "structure,s,z\n";
  Chart scatter{{"Position on the path, s"},
                {.title = "Distance from the path, √z (Å)", .from_zero = true},
                {{Mark::kPoints}}};
  for (size_t i = 0; i < reference.places.size(); ++i) {
    const auto [s, z] = reference.places[i];
    ++counts[std::lround(s * (nodes - 1))];
    absl::StrAppendFormat(&frames, "%s,%.6f,%.6f\n", io::CsvText(reference.names[i]), s, z);
    if (i % (reference.places.size() / 2000 + 1) != 0) continue;
    scatter.layers[0].x.push_back(s);
    scatter.layers[0].y.push_back(std::sqrt(std::max(z, 0.0)));
  }
  std::string profile = "node,s,free_energy,population,count\n";
  report::Layer line;
  for (int m = 0; m < nodes; ++m) {
    line.x.push_back(m / (nodes - 1.0));
    line.y.push_back(std::log(1.0 * std::ranges::max(counts) / counts[m]));
    absl::StrAppendFormat(&profile, "%d,%.6f,%.6f,%.8g,%d\n", m, line.x[m], line.y[m],
                          1.0 * counts[m] / reference.places.size(), counts[m]);
  }
  context.Result("frames.csv", Blob(std::move(frames)));
  context.Result("reference.csv", Blob(std::move(profile)));
  const Chart energies{
      scatter.x, {"Free energy, G (kT)"}, {line, {Mark::kPoints, "", line.x, line.y}}};
  return {"The ensemble's own profile",
          {Draw("reference",
                absl::StrCat("From the histogram of ", reference.places.size(),
                             " structures. A node that has none is left out."),
                energies),
           Draw("frames", "Structures that are far from the path are poorly described by it.",
                scatter)}};
}

nlohmann::ordered_json Summary(const Path& path, double length_angstrom, double step_angstrom) {
  nlohmann::ordered_json json = {{"method", path.method},
                                 {"nodes", path.sizes},
                                 {"atoms", path.atoms.size()},
                                 {"end_to_end_rmsd_angstrom", length_angstrom},
                                 {"median_step_angstrom", step_angstrom}};
  for (const Hinge& hinge : path.hinges) {
    json["hinges"].push_back({{"moving_atoms", hinge.moving.size()},
                              {"pivot_angstrom", PositionOf(hinge.pivot_angstrom)},
                              {"axis", PositionOf(hinge.axis)}});
  }
  if (path.belt) {
    json["belt"] = {{"beads", path.belt->beads.size()},
                    {"centre_angstrom", PositionOf(path.belt->centre_angstrom)},
                    {"normal", PositionOf(path.belt->normal)},
                    {"radius_angstrom", path.belt->radius_angstrom}};
  }
  if (path.reference) {
    json["ensemble"] = {{"structures", path.reference->places.size()},
                        {"lambda_per_angstrom2", path.reference->lambda_per_angstrom2}};
  }
  return json;
}

}  // namespace

absl::Status WriteResults(const Path& path, TaskContext& context) {
  THAW_ASSIGN_OR_RETURN(const std::vector<Measured> nodes, WriteNodes(path, context));
  context.Result("nodes.csv", Blob(NodesCsv(path, nodes)));
  std::vector<double> steps;
  for (const Measured& node : nodes) {
    if (!std::isnan(node.step_angstrom)) steps.push_back(node.step_angstrom);
  }
  std::ranges::sort(steps);
  const double median = steps[steps.size() / 2];
  const double length = nodes.back().to_first_angstrom;
  const std::string count = absl::StrJoin(path.sizes, " x ");

  std::vector<std::string> warnings;
  if (steps.back() > kUnevenRatio * median) {
    warnings.push_back(absl::StrFormat(
        "The nodes are uneven: the longest step is %.2f A and the median %.2f A. Take fewer nodes, "
        "or morph through these.",
        steps.back(), median));
  }
  const auto [fewest, most] = std::ranges::minmax(nodes, {}, &Measured::clashes);
  if (most.clashes > fewest.clashes) {
    warnings.push_back(absl::StrFormat("In %s, %d pairs of alpha carbons lie within %g A.",
                                       most.file, most.clashes, kClashAngstrom));
  }
  report::Section section{"Nodes",
                          {report::Facts{{{"Method", path.method},
                                          {"Nodes", count},
                                          {"Atoms", absl::StrCat(path.atoms.size())},
                                          {"End to end", absl::StrFormat("%.2f Å", length)},
                                          {"Median step", absl::StrFormat("%.2f Å", median)}}}}};
  for (const std::string& warning : warnings) {
    section.blocks.emplace_back(report::Warning{warning});
    context.Warn(warning);
  }
  THAW_ASSIGN_OR_RETURN(section.blocks.emplace_back(), Pictures(path));
  std::ranges::move(SpacingFigures(nodes), std::back_inserter(section.blocks));
  std::vector<report::Section> sections = {std::move(section)};
  if (path.reference) sections.push_back(WriteReference(*path.reference, nodes.size(), context));
  context.Result("report.html", Blob(RenderHtml("thaw: path", count + " nodes", sections)));
  context.Summarize("path", Summary(path, length, median));
  context.Conclude(absl::StrFormat("%s nodes of %d atoms, %.2f A apart and %.2f A from end to end",
                                   count, path.atoms.size(), median, length));
  return absl::OkStatus();
}

}  // namespace thaw::path
