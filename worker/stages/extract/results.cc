#include "worker/stages/extract/results.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_format.h"
#include "nlohmann/json.hpp"
#include "worker/io/report/histogram.h"
#include "worker/stages/micrographs/output_table.h"
#include "worker/stages/micrographs/thumbnail.h"

namespace thaw::extract {
namespace {

using micrographs::Entry;

struct Row {
  const Entry* entry;
  const Found* particle;
  int section;
  int group;
};

// Pixel size, voltage, Cs and amplitude contrast.
using Optics = std::array<double, 4>;

struct Listing {
  std::vector<Row> rows;
  std::vector<Optics> groups;
  bool has_ctf = true, is_merged = false;
};

Listing List(std::span<const Entry> entries, std::span<const Outcome> outcomes) {
  Listing listing;
  for (const Outcome& outcome : outcomes) {
    if (outcome.particles.empty()) continue;
    const Entry& entry = entries[outcome.index];
    listing.has_ctf &= entry.has_ctf;
    listing.is_merged |= !entry.merge_columns.empty();
    const Optics optics = {entry.pixel_angstrom, entry.ctf.voltage_kv,
                           entry.ctf.spherical_aberration_mm, entry.ctf.amplitude_contrast};
    const int group = std::ranges::find(listing.groups, optics) - listing.groups.begin();
    if (group == std::ssize(listing.groups)) listing.groups.push_back(optics);
    for (int i = 0; i < std::ssize(outcome.particles); ++i) {
      listing.rows.push_back({&entry, &outcome.particles[i], i, group});
    }
  }
  return listing;
}

void WriteOptics(const Plan& plan, const Listing& listing, io::StarWriter& writer) {
  std::vector<std::string> labels = {"rlnOpticsGroupName",     "rlnOpticsGroup",
                                     "rlnMicrographPixelSize", "rlnImagePixelSize",
                                     "rlnImageSize",           "rlnImageDimensionality"};
  if (listing.has_ctf) {
    labels.insert(labels.end(), {"rlnVoltage", "rlnSphericalAberration", "rlnAmplitudeContrast"});
  }
  writer.BeginLoop("optics", labels);
  writer.AddRows(listing.groups.size(), [&](int64_t group, io::StarRow& out) {
    const Optics& optics = listing.groups[group];
    out.Add(absl::StrCat("opticsGroup", group + 1));
    out.Add(group + 1, 0);
    out.Add(optics[0]);
    out.Add(optics[0] * plan.box_pixels / plan.stored_pixels);
    out.Add(plan.stored_pixels, 0);
    out.Add(2, 0);
    for (size_t i = 1; listing.has_ctf && i < optics.size(); ++i) out.Add(optics[i]);
  });
}

// Calls add(label, value, decimals) for each of a row's numbers.
void ForEachNumber(const Plan& plan, const Listing& listing, const Row& row,
                   absl::FunctionRef<void(const char*, double, int)> add) {
  const Found& particle = *row.particle;
  add("rlnOpticsGroup", row.group + 1, 0);
  add("rlnCoordinateX", particle.place.x, 1);
  add("rlnCoordinateY", particle.place.y, 1);
  if (particle.score > 0) add("rlnAutopickFigureOfMerit", particle.score, 3);
  if (listing.has_ctf) {
    const Ctf& ctf = row.entry->ctf;
    add("rlnDefocusU", ctf.defocus_u_angstrom, 2);
    add("rlnDefocusV", ctf.defocus_v_angstrom, 2);
    add("rlnDefocusAngle", ctf.defocus_angle_degrees, 3);
    add("rlnPhaseShift", ctf.phase_shift_degrees, 3);
  }
  if (listing.is_merged) {
    const std::vector<double> values = micrographs::MergeColumns(MergeRecordOf(*row.entry));
    for (size_t i = 0; i < values.size(); ++i) add(micrographs::kMergeLabels[i], values[i], 4);
  }
  if (!plan.has_vesicles) return;
  const alignment::Site& site = particle.site;
  // One mode of the four: right side out, with the picked point in the bilayer's middle.
  const double sine = site.on_vesicle() ? site.distance_angstrom / site.radius_angstrom : 1;
  const double tilt = Degrees(std::asin(std::min(1.0, sine)));
  const double psi = std::remainder(180 - site.normal_degrees, 360);
  add("rlnAngleTiltPrior", tilt, 2);
  add("rlnAnglePsiPrior", psi, 2);
  // RELION's local searches centre on these instead.
  add("rlnAngleTilt", tilt, 2);
  add("rlnAnglePsi", psi, 2);
  add("thawVesicle", particle.vesicle, 0);
  add(alignment::kSiteLabels[0], site.radius_angstrom, 2);
  add(alignment::kSiteLabels[1], site.distance_angstrom, 2);
  add(alignment::kSiteLabels[2], site.normal_degrees, 2);
}

// `twin_folder` may be null.
std::string EncodeTable(const Plan& plan, const Listing& listing, const char* folder,
                        const char* twin_folder) {
  io::StarWriter writer;
  WriteOptics(plan, listing, writer);
  std::vector<std::string> labels = {"rlnImageName", "rlnMicrographName"};
  ForEachNumber(plan, listing, listing.rows[0],
                [&](const char* label, double, int) { labels.emplace_back(label); });
  if (twin_folder != nullptr) labels.emplace_back(alignment::kTwinLabel);
  writer.BeginLoop("particles", labels);
  writer.AddRows(listing.rows.size(), [&](int64_t index, io::StarRow& out) {
    const Row& row = listing.rows[index];
    const auto add_image = [&](const char* in) {
      out.Add(absl::StrFormat("%06d@%s", row.section + 1, StackName(in, *row.entry)));
    };
    add_image(folder);
    out.Add(row.entry->name());
    ForEachNumber(plan, listing, row,
                  [&](const char*, double value, int decimals) { out.Add(value, decimals); });
    if (twin_folder != nullptr) add_image(twin_folder);
  });
  return std::move(writer).Finish();
}

report::Figure Histogram(const std::string& name, const std::string& caption,
                         const std::string& title, std::vector<double> values) {
  constexpr int kBins = 30;
  std::ranges::sort(values);
  const double high = std::max(values[0.995 * values.size()], values[0] + 1);
  const report::Layer bars = report::CountedBars(values, values[0], high, kBins);
  return report::Draw(
      name, caption,
      {.x = {.title = title}, .y = {.title = "Particles", .from_zero = true}, .layers = {bars}});
}

void AddCharts(const Listing& listing, report::Section& section) {
  std::vector<double> scores, heights;
  for (const Row& row : listing.rows) {
    const alignment::Site& site = row.particle->site;
    if (row.particle->score > 0) scores.push_back(row.particle->score);
    if (site.on_vesicle()) heights.push_back(site.distance_angstrom - site.radius_angstrom);
  }
  if (!scores.empty()) {
    section.blocks.emplace_back(Histogram(
        "scores", "A spike at the threshold is noise. A hump that it cuts off is lost particles.",
        "Score (standard deviations)", scores));
  }
  if (!heights.empty()) {
    section.blocks.emplace_back(
        Histogram("places", "Side views gather on either side of the outline, by insertion.",
                  "Distance outside the outline (Å)", heights));
  }
}

void AddPictures(std::span<const Entry> entries, std::span<const Outcome> outcomes,
                 report::Section& section) {
  report::Gallery overviews{.caption = "Picks: green if on a vesicle, otherwise orange.",
                            .wide = true};
  report::Gallery examples{.caption =
                               "Some particles, smoothed, each beside its twin if it has one."};
  for (const Outcome& outcome : outcomes) {
    if (outcome.overview.empty()) continue;
    if (overviews.items.empty()) overviews.items.emplace_back();
    report::Gallery::Item& line = overviews.items[0];
    absl::StrAppend(&line.caption, line.pngs.empty() ? "" : ", ", entries[outcome.index].name());
    line.pngs.push_back(outcome.overview);
    for (size_t i = 0; i < outcome.examples.size(); ++i) {
      examples.items.push_back({{outcome.examples[i]}});
      if (i < outcome.twin_examples.size())
        examples.items.back().pngs.push_back(outcome.twin_examples[i]);
    }
  }
  section.blocks.emplace_back(std::move(overviews));
  if (!examples.items.empty()) section.blocks.emplace_back(std::move(examples));
}

}  // namespace

absl::Status DrawPictures(const Plane& micrograph, const Stacks& stacks, const Plan& plan,
                          double radius_pixels, Outcome& outcome) {
  constexpr int kExamples = 4, kDots = 120;
  std::vector<micrographs::Dot> dots;
  for (const Found& particle : outcome.particles) {
    for (int i = 0; i < kDots; ++i) {
      const std::complex<double> offset = std::polar(radius_pixels, 2 * kPi * i / kDots);
      dots.push_back({static_cast<float>(particle.place.x + offset.real()),
                      static_cast<float>(particle.place.y + offset.imag()),
                      particle.vesicle > 0 ? 0x30FF60 : 0xFFA020});
    }
  }
  const micrographs::Window whole = micrographs::WholeOf(micrograph, 400);
  const Plane small = Thumbnail(micrograph, whole);
  THAW_ASSIGN_OR_RETURN(outcome.overview, Png(small, micrographs::ContrastOf(small), whole, dots));

  const int count = outcome.particles.size(), shown = std::min(kExamples, count);
  Plane image(plan.stored_pixels, plan.stored_pixels);
  const auto draw = [&](const std::vector<float>& stack, int i) {
    std::copy_n(&stack[i * count / shown * image.values.size()], image.values.size(),
                image.values.begin());
    const Plane binned = Thumbnail(image, micrographs::WholeOf(image, 32));
    return Png(binned, micrographs::ContrastOf(binned));
  };
  for (int i = 0; i < shown; ++i) {
    THAW_ASSIGN_OR_RETURN(outcome.examples.emplace_back(), draw(stacks.images, i));
    if (!plan.has_twins) continue;
    THAW_ASSIGN_OR_RETURN(outcome.twin_examples.emplace_back(), draw(stacks.twins, i));
  }
  return absl::OkStatus();
}

void Publish(const Plan& plan, std::span<const Entry> entries, std::span<const Outcome> outcomes,
             TaskContext& context) {
  const Listing listing = List(entries, outcomes);
  context.Result("particles.star", Blob(EncodeTable(plan, listing, kStackFolder,
                                                    plan.has_twins ? kTwinFolder : nullptr)));
  if (plan.has_twins) {
    context.Result("unsubtracted.star", Blob(EncodeTable(plan, listing, kTwinFolder, nullptr)));
  }
  if (!listing.has_ctf) {
    context.Warn("Micrographs lack CTF values, which thaw classify and thaw refine need");
  }

  const int64_t count = listing.rows.size();
  const int64_t tied =
      std::ranges::count_if(listing.rows, [](const Row& row) { return row.particle->vesicle > 0; });
  const int64_t used =
      std::ranges::count_if(outcomes, [](const Outcome& one) { return !one.particles.empty(); });
  const double pixel = listing.groups[0][0] * plan.box_pixels / plan.stored_pixels;
  context.Summarize("extract", {{"particles", count},
                                {"on_vesicles", tied},
                                {"micrographs", used},
                                {"box_pixels", plan.stored_pixels},
                                {"pixel_angstrom", pixel},
                                {"protein_in_micrographs", plan.sign > 0 ? "bright" : "dark"}});
  report::Section section{"Particles",
                          {report::Facts{{{"Particles", absl::StrCat(count)},
                                          {"On vesicles", absl::StrCat(tied)},
                                          {"Micrographs", absl::StrCat(used)},
                                          {"Box", absl::StrFormat("%d pixels of %.3g Å",
                                                                  plan.stored_pixels, pixel)}}}}};
  AddCharts(listing, section);
  AddPictures(entries, outcomes, section);
  micrographs::ReportFaults(entries, section);
  context.Result("report.html",
                 Blob(report::RenderHtml("Extraction", entries[0].file, {&section, 1})));
  context.Conclude(absl::StrFormat("Extracted %d particles%s from %d micrograph%s, %d on vesicles.",
                                   count, plan.has_twins ? " and their twins" : "", used,
                                   used == 1 ? "" : "s", tied));
}

}  // namespace thaw::extract
