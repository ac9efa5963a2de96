#include <algorithm>
#include <cmath>

#include "absl/strings/str_format.h"
#include "nlohmann/json.hpp"
#include "worker/imaging/plane_tools.h"
#include "worker/io/report/chart.h"
#include "worker/stages/merging/payloads.h"
#include "worker/stages/micrographs/output_table.h"

namespace thaw::merging {
namespace {

std::string EncodeAlignments(std::span<const Outcome> outcomes) {
  std::string csv = "micrograph,exposure,frame,xx,xy,x0,yx,yy,y0,corner_error\n";
  for (const Outcome& outcome : outcomes) {
    for (size_t exposure = 0; exposure < outcome.placements.size(); ++exposure) {
      int frame = 0;
      for (const auto& [map, error] : outcome.placements[exposure]) {
        absl::StrAppendFormat(&csv, "%s,%d,%d,%.7f,%.7f,%.3f,%.7f,%.7f,%.3f,%.3f\n",
                              micrographs::CsvName(outcome.entry.name()), exposure + 1, ++frame,
                              map.xx, map.xy, map.x, map.yx, map.yy, map.y, error);
      }
    }
  }
  return csv;
}

// How far each frame's centre has moved, in Å.
report::Layer PathOf(const Outcome& outcome) {
  const double x = outcome.entry.width / 2.0, y = outcome.entry.height / 2.0;
  report::Layer path;
  for (const Placement& frame : outcome.placements[0]) {
    path.x.push_back((frame.map.MapX(x, y) - x) * outcome.entry.pixel_angstrom);
    path.y.push_back((frame.map.MapY(x, y) - y) * outcome.entry.pixel_angstrom);
  }
  return path;
}

report::Figure DriftChart(std::span<const Outcome> outcomes) {
  report::Chart chart{{.title = "Frame", .whole_numbers = true},
                      {"Distance from the first frame (Å)"}};
  for (const Outcome& outcome : outcomes.first(std::min<size_t>(outcomes.size(), 8))) {
    report::Layer line = PathOf(outcome);
    for (size_t i = 0; i < line.x.size(); ++i) {
      line.y[i] = std::hypot(line.x[i], line.y[i]);
      line.x[i] = i + 1;
    }
    line.colour = chart.layers.size();
    chart.layers.push_back(line);
  }
  return report::Draw("drift", "Drift at the centre of the first movies.", chart);
}

report::Figure TransferChart(const micrographs::Entry& entry) {
  constexpr int kPoints = 400;
  const double highest = std::min(0.5 / entry.pixel_angstrom, 0.1);
  MergeRecord record = micrographs::MergeRecordOf(entry);
  const MergedCtf merged(entry.ctf, record);
  record.second.reset();
  const MergedCtf alone(entry.ctf, record);
  report::Layer both{.label = "Merged"};
  report::Layer first{.mark = report::Mark::kDashed, .label = "First exposure alone", .colour = 1};
  for (int i = 0; i <= kPoints; ++i) {
    both.x.push_back(highest * i / kPoints);
    both.y.push_back(merged(both.x.back(), 0));
    first.y.push_back(alone(both.x.back(), 0));
  }
  first.x = both.x;
  report::Chart chart{{"Frequency (1/Å)"}, {"Effective CTF"}, {both}};
  if (first.y != both.y) chart.layers.push_back(first);
  return report::Draw(
      "effective-ctf",
      absl::StrCat("The effective CTF of ", entry.name(),
                   " along x, damage included. The noise is that of the first exposure."),
      chart);
}

std::vector<std::string> RowOf(const Outcome& outcome) {
  const report::Layer path = PathOf(outcome);
  size_t frames = 0;
  for (const std::vector<Placement>& exposure : outcome.placements) frames += exposure.size();
  const Placement& last = outcome.placements.back().back();
  const AffineMap& map = last.map;
  return {outcome.entry.name(),
          absl::StrCat(frames),
          absl::StrFormat("%.1f", std::hypot(path.x.back(), path.y.back())),
          absl::StrFormat("%.4f", std::sqrt(map.Determinant())),
          absl::StrFormat("%.3f", Degrees(std::atan2(map.yx - map.xy, map.xx + map.yy))),
          absl::StrFormat("%.2f", last.corner_error_pixels)};
}

}  // namespace

void Publish(std::span<const micrographs::Entry> entries, std::span<const Outcome> outcomes,
             TaskContext& context) {
  const bool paired = outcomes[0].placements.size() == 2;
  report::Table table{
      "Drift is that of the first exposure; the rest describes the last frame. "
      "alignments.csv has every frame's map.",
      {"Micrograph", "Frames", "Drift (Å)", "Magnification", "Rotation (°)",
       "Error at corners (pixels)"}};
  report::Gallery gallery{.caption = paired
                                         ? "The first frame of each exposure, and the merged image."
                                         : "The first frame, and the merged image.",
                          .wide = true};
  std::vector<float> errors;
  for (const Outcome& outcome : outcomes) {
    table.rows.push_back(RowOf(outcome));
    errors.push_back(outcome.placements.back().back().corner_error_pixels);
    if (!outcome.pngs.empty()) gallery.items.push_back({outcome.pngs, outcome.entry.name()});
  }
  report::Section section{"Merging"};
  section.blocks.emplace_back(
      report::Facts{{{paired ? "Focal pairs" : "Movies", absl::StrCat(outcomes.size())},
                     {"Median error at corners", absl::StrFormat("%.2f pixels", Median(errors))}}});
  micrographs::ReportFaults(entries, section);
  if (outcomes[0].entry.has_ctf) section.blocks.emplace_back(TransferChart(outcomes[0].entry));
  if (outcomes[0].placements[0].size() > 1) section.blocks.emplace_back(DriftChart(outcomes));
  section.blocks.emplace_back(std::move(gallery));
  section.blocks.emplace_back(std::move(table));
  context.Result("report.html",
                 Blob(report::RenderHtml("Merged exposures", entries[0].file, {&section, 1})));
  context.Result("alignments.csv", Blob(EncodeAlignments(outcomes)));

  context.Summarize("merging", {{"micrographs", outcomes.size()},
                                {"left_out", micrographs::Faults(entries)},
                                {"focal_pairs", paired},
                                {"median_corner_error_pixels", Median(errors)}});
  context.Conclude(absl::StrFormat("Merged %d %s%s.", outcomes.size(),
                                   paired ? "focal pair" : "movie",
                                   outcomes.size() == 1 ? "" : "s"));
}

}  // namespace thaw::merging
