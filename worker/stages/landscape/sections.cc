#include <algorithm>
#include <cmath>

#include "absl/strings/str_format.h"
#include "worker/io/report/chart.h"
#include "worker/stages/landscape/results.h"

namespace thaw::landscape {
namespace {

using report::Mark;

constexpr int kMostMapCells = 70;  // Along a side.
constexpr float kShownKt = 7;
constexpr int kMostSlicedFrames = 330;
constexpr int kPathColour = 1;

report::Axis GridAxis(const Grid& grid, int axis) {
  return {absl::StrCat(grid.axes[axis][axis] == 1 ? "Coordinate " : "Grid axis ", axis + 1)};
}

report::Figure LatentMap(const Survey& survey, bool raw, int x, int y) {
  const Density& density = survey.density;
  const Grid& grid = density.grid;
  const std::vector<float> energy =
      FreeEnergy(Marginal(grid, raw ? density.raw_shares : density.shares, x, y));
  report::Layer cells{Mark::kCells, "Free energy (kT)"};
  for (int i = 0; i < grid.sizes[x]; i += 1 + grid.sizes[x] / kMostMapCells) {
    for (int j = 0; j < grid.sizes[y]; j += 1 + grid.sizes[y] / kMostMapCells) {
      cells.x.push_back(grid.first[x] + i * grid.steps[x]);
      cells.y.push_back(grid.first[y] + j * grid.steps[y]);
      cells.z.push_back(std::min(kShownKt, energy[i * grid.sizes[y] + j]));
    }
  }
  report::Chart chart{GridAxis(grid, x), GridAxis(grid, y), {cells}, report::kHalfWidthPixels, 380};
  const auto add = [&](report::Layer& layer, const Spot& spot) {
    layer.x.push_back(spot.place[x]);
    layer.y.push_back(spot.place[y]);
  };
  for (size_t i = 0; i < survey.paths.size() && !raw; ++i) {
    const Path& path = survey.paths[i];
    report::Layer line{.mark = path.representative ? Mark::kLine : Mark::kDashed,
                       .colour = kPathColour};
    for (const Spot& frame : path.frames) add(line, frame);
    chart.layers.push_back(std::move(line));
  }
  report::Layer marks{.mark = Mark::kPoints, .colour = 5};
  for (const Landmark& landmark : survey.landmarks) {
    add(marks, landmark.spot);
    marks.texts.push_back(landmark.label);
  }
  chart.layers.push_back(marks);
  marks.mark = Mark::kLabels;
  marks.colour = -1;
  chart.layers.push_back(marks);
  return report::Draw(absl::StrCat(raw ? "raw-" : "landscape-", x + 1, "-", y + 1),
                      raw ? "The same without deconvolution."
                          : "Free energy, summed over any other axes, with centres, peaks (P) and "
                            "paths. Dashed paths are not representative.",
                      chart);
}

report::Figure LineMap(const Survey& survey) {
  const Density& density = survey.density;
  report::Chart chart{
      GridAxis(density.grid, 0), {"Free energy (kT)"}, {}, report::kFullWidthPixels};
  for (const bool raw : {true, false}) {
    report::Layer line{raw ? Mark::kDashed : Mark::kLine, raw ? "not deconvolved" : "density"};
    line.colour = raw ? -1 : 0;
    const std::vector<float> energy = FreeEnergy(raw ? density.raw_shares : density.shares);
    for (size_t cell = 0; cell < energy.size(); ++cell) {
      line.x.push_back(density.grid.PlaceOf(cell)[0]);
      line.y.push_back(std::min(kShownKt, energy[cell]));
    }
    chart.layers.push_back(std::move(line));
  }
  report::Layer labels{.mark = Mark::kLabels, .colour = kPathColour};
  for (const Landmark& landmark : survey.landmarks) {
    labels.x.push_back(landmark.spot.place[0]);
    labels.y.push_back(std::min<double>(kShownKt, landmark.spot.energy_kt));
    labels.texts.push_back(landmark.label);
  }
  chart.layers.push_back(std::move(labels));
  return report::Draw("landscape", "Free energy, with centres and peaks (P).", chart);
}

report::Figure ElbowFigure(const Survey& survey) {
  report::Layer curve{.y = survey.inertias};
  for (size_t count = 1; count <= curve.y.size(); ++count) curve.x.push_back(count);
  const report::Layer chosen{
      Mark::kPoints, "", {curve.x[survey.centres - 1]}, {curve.y[survey.centres - 1]}, {},
      kPathColour};
  return report::Draw("elbow", "The elbow rule, and its choice.",
                      {{.title = "Centres", .whole_numbers = true},
                       {.title = "Mean squared distance to the centre", .from_zero = true},
                       {curve, chosen}});
}

report::Section DensitySection(const Survey& survey) {
  report::Section section{"Landscape"};
  for (const std::string& warning : survey.warnings) {
    section.blocks.emplace_back(report::Warning{warning});
  }
  section.blocks.emplace_back(report::Facts{
      {{"Particles kept", absl::StrCat(survey.kept_rows, " of ", survey.input_rows)},
       {"Dropped as uncertain", absl::StrCat(survey.usable_rows - survey.kept_rows)},
       {"Noise of the free energy", absl::StrFormat("%.2f kT", survey.density.noise_kt)},
       {"Clusters", absl::StrCat(survey.centres)},
       {"Peaks", absl::StrCat(survey.landmarks.size() - survey.centres)}}});
  const bool deconvolved = !survey.errors_from.empty();
  section.blocks.emplace_back(report::Paragraph{
      deconvolved ? absl::StrCat("The errors in ", survey.errors_from, " were taken out of the ",
                                 "density in ", survey.density.iterations, " steps.")
                  : "The coordinates came without errors, so no particle was dropped and the "
                    "density is not deconvolved. Its barriers may be too low."});
  const int dimensions = survey.density.grid.dimensions();
  if (dimensions == 1) section.blocks.emplace_back(LineMap(survey));
  for (int y = 1; y < dimensions; ++y) {
    section.blocks.emplace_back(LatentMap(survey, false, 0, y));
    if (y == 1 && deconvolved) section.blocks.emplace_back(LatentMap(survey, true, 0, y));
  }
  if (dimensions > 2) section.blocks.emplace_back(LatentMap(survey, false, 1, 2));
  if (!survey.inertias.empty()) section.blocks.emplace_back(ElbowFigure(survey));
  report::Table table{"Centres of the clusters, and peaks of the density.",
                      {"Name", "Particles", "Free energy (kT)"}};
  for (const Landmark& landmark : survey.landmarks) {
    table.rows.push_back({landmark.name, absl::StrFormat("%.1f%%", 100 * landmark.share),
                          absl::StrFormat("%.1f", landmark.spot.energy_kt)});
  }
  section.blocks.emplace_back(std::move(table));
  return section;
}

report::Section PathsSection(const Survey& survey) {
  report::Chart chart{{.title = "Frame", .whole_numbers = true},
                      {.title = "Free energy (kT)", .from_zero = true},
                      {},
                      report::kFullWidthPixels};
  report::Table table{
      "Representativity is the inverse of the frames' mean squared distance to their 100 nearest "
      "particles. Barriers are in kT, forward and back.",
      {"Path", "Representativity", "Middle half", "Representative", "Barrier", "Not deconvolved"}};
  const bool few = survey.paths.size() <= 6;
  for (const Path& path : survey.paths) {
    const int colour = table.rows.size();
    report::Layer line{
        few ? Mark::kLine : Mark::kThinLine, few ? path.name : "", {}, {}, {}, colour};
    report::Layer raw{.mark = Mark::kDashed, .colour = colour};
    for (const Spot& frame : path.frames) {
      line.x.push_back(line.x.size());
      line.y.push_back(frame.energy_kt);
      raw.y.push_back(frame.raw_energy_kt);
    }
    if (few) raw.x = line.x;
    chart.layers.insert(chart.layers.end(), {raw, line});
    const auto both_ways = [&](double Spot::* energy) {
      const Barrier barrier = path.BarrierOf(energy);
      return absl::StrFormat("%.1f, %.1f", barrier.forward_kt, barrier.backward_kt);
    };
    table.rows.push_back({path.name, absl::StrFormat("%.4g", path.representativity),
                          absl::StrFormat("%.4g", path.middle_representativity),
                          path.representative ? "yes" : "no", both_ways(&Spot::energy_kt),
                          both_ways(&Spot::raw_energy_kt)});
  }
  return {"Paths",
          {report::Paragraph{"A path joins frozen snapshots where they are densest. Its barrier "
                             "says how rare the shapes on the way are, and gives no rate."},
           report::Draw("paths",
                        absl::StrCat("Free energy along each path.",
                                     few ? " Dashed lines are not deconvolved." : ""),
                        chart),
           std::move(table)}};
}

report::Section VolumesSection(const Survey& survey, const std::vector<VolumeResult>& volumes) {
  const auto item = [&](const Spot& spot, const std::string& name) {
    const VolumeResult& volume = volumes[spot.volume];
    return report::Gallery::Item{volume.slices.pngs,
                                 absl::StrFormat("%s: %.1f Å", name, volume.resolution_angstrom)};
  };
  report::Gallery landmarks{"Slices across z, y and x, with the resolution by half sets."};
  for (const Landmark& one : survey.landmarks) landmarks.items.push_back(item(one.spot, one.name));
  report::Section section{"Volumes", {std::move(landmarks)}};
  int shown = 0;
  for (size_t i = 0; i < survey.paths.size() && shown < kMostSlicedFrames; ++i) {
    const Path& path = survey.paths[i];
    report::Gallery frames{"paths/" + path.name + ".cxc opens these as a series in ChimeraX."};
    for (size_t frame = 0; frame < path.frames.size(); ++frame) {
      if (path.frames[frame].volume < 0) continue;
      frames.items.push_back(item(path.frames[frame], absl::StrCat("Frame ", frame)));
    }
    shown += frames.items.size();
    section.blocks.emplace_back(report::Heading{path.name});
    section.blocks.emplace_back(std::move(frames));
  }
  return section;
}

}  // namespace

std::vector<report::Section> ReportSections(const Survey& survey,
                                            const std::vector<VolumeResult>& volumes) {
  std::vector<report::Section> sections = {DensitySection(survey)};
  if (!survey.paths.empty()) sections.push_back(PathsSection(survey));
  if (!volumes.empty()) sections.push_back(VolumesSection(survey, volumes));
  return sections;
}

}  // namespace thaw::landscape
