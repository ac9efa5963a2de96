#include "worker/stages/reconstruct/reconstruct.h"

#include "absl/strings/str_format.h"
#include "nlohmann/json.hpp"
#include "proto/reconstruct.pb.h"
#include "worker/io/mrc.h"
#include "worker/io/report/chart.h"
#include "worker/io/report/slices.h"
#include "worker/stages/reconstruct/volumes.h"

namespace thaw::reconstruct {
namespace {

struct Plan {
  int64_t rows = 0;
  bool has_half_sets = false;
};
THAW_FIELDS(Plan, rows, has_half_sets)

absl::Status Intake(const ReconstructOptions& options, TaskContext& context) {
  THAW_ASSIGN_OR_RETURN(
      const particles::ParticleSet set,
      particles::Intake(options.particle_input(), context, {.poses_for = "thaw reconstruct"}));
  for (const std::string& note : set.notes) context.Warn(note);
  if (options.map_size() > set.box_pixels) {
    return io::BadInput(set.file, "--map-size is ", options.map_size(),
                        ", but the images have only ", set.box_pixels, " pixels a side");
  }
  const VolumeSettings settings{.size = options.map_size(),
                                .symmetry = options.symmetry(),
                                .sign = SignOf(options.protein()),
                                .keep_halves = true,
                                .fills_unmeasured = true};
  THAW_ASSIGN_OR_RETURN(Task volumes,
                        VolumesTask(options.particle_input(), set, Consensus(set, settings)));
  const Plan plan{std::ssize(particles::AllRows(set.table)), set.table.has_half_sets};
  context.Fork({std::move(volumes)}, Task("reconstruct.write", options, {{"plan", Pack(plan)}}));
  return absl::OkStatus();
}

absl::Status Write(const ReconstructOptions& options, TaskContext& context) {
  THAW_ASSIGN_OR_RETURN(const Plan plan, Unpack<Plan>(context.arguments(), "plan"));
  THAW_ASSIGN_OR_RETURN(const Findings findings, ReadFindings(context.children()[0]));
  THAW_RETURN_IF_ERROR(
      NoteBlankImages(findings, options.particle_input().particles(), plan.rows, context));
  THAW_ASSIGN_OR_RETURN(const Reconstruction result, ReadVolume(context.children()[0], 0));
  const double box_angstrom = result.map.size * result.map.voxel_angstrom;
  const double resolution_angstrom = box_angstrom / ResolutionShell(result.fsc);
  const int64_t used = plan.rows - std::ssize(findings.blank_rows);
  const char* protein = findings.sign > 0 ? "bright" : "dark";
  const char* half_sets = plan.has_half_sets ? "from the table" : "drawn at random";

  context.Result("map.mrc", Blob(io::EncodeMrcMap(result.map)));
  context.Result("half1.mrc", Blob(io::EncodeMrcMap(result.halves[0])));
  context.Result("half2.mrc", Blob(io::EncodeMrcMap(result.halves[1])));
  context.Result("fsc.csv", Blob(FscTable(result.fsc, box_angstrom)));
  context.Summarize("reconstruct", {{"particles", used},
                                    {"protein", protein},
                                    {"half_sets", half_sets},
                                    {"voxel_angstrom", result.map.voxel_angstrom},
                                    {"resolution_angstrom", resolution_angstrom},
                                    {"resolution_at_half_angstrom",
                                     box_angstrom / ResolutionShell(result.fsc, 0.5)}});

  report::Gallery gallery{.caption = "Slices across z, y and x, each through the densest plane."};
  THAW_ASSIGN_OR_RETURN(gallery.items.emplace_back(),
                        report::Slices(result.map, "Regularised map"));
  THAW_ASSIGN_OR_RETURN(gallery.items.emplace_back(),
                        report::Slices(result.halves[0], "Half map 1"));
  const report::Facts facts{
      {{"Particles", absl::StrCat(used)},
       {"Resolution, without a mask", absl::StrFormat("%.1f Å", resolution_angstrom)},
       {"Map", absl::StrFormat("%d voxels of %.3g Å", result.map.size, result.map.voxel_angstrom)},
       {"Symmetry", options.symmetry()},
       {"Protein in the images", protein},
       {"Half sets", half_sets}}};
  const report::Section section{"Map", {facts, FscFigure(result.fsc, box_angstrom), gallery}};
  context.Result("report.html",
                 Blob(report::RenderHtml("Reconstruction", options.particle_input().particles(),
                                         {&section, 1})));
  context.Conclude(absl::StrFormat("Reconstructed %d %s particles to %.1f A (FSC 0.143, no mask).",
                                   used, protein, resolution_angstrom));
  return absl::OkStatus();
}

}  // namespace

int SignOf(Protein protein) { return protein == BRIGHT ? 1 : protein == DARK ? -1 : 0; }

std::string FscTable(const std::vector<double>& fsc, double box_angstrom) {
  std::string text = "shell,frequency,resolution,fsc\n";
  for (size_t shell = 1; shell < fsc.size(); ++shell) {
    absl::StrAppendFormat(&text, "%d,%.6f,%.3f,%.5f\n", shell, shell / box_angstrom,
                          box_angstrom / shell, fsc[shell]);
  }
  return text;
}

report::Figure FscFigure(const std::vector<double>& fsc, double box_angstrom) {
  report::Layer curve{.y = {fsc.begin() + 1, fsc.end()}};
  for (size_t shell = 1; shell < fsc.size(); ++shell) curve.x.push_back(shell / box_angstrom);
  const report::Layer threshold{
      .mark = report::Mark::kDashed, .x = {0, curve.x.back()}, .y = {0.143, 0.143}, .colour = -1};
  return report::Draw("fsc", "Fourier shell correlation of the half maps, and the level 0.143.",
                      {.x = {.title = "Frequency (1/Å)", .from_zero = true},
                       .y = {.title = "FSC", .from_zero = true},
                       .layers = {threshold, curve}});
}

void RegisterReconstruct(Registry& registry) {
  RegisterVolumes(registry);
  registry.Add({.name = "reconstruct", .stage = "Reading inputs", .intake = true}, Intake);
  registry.Add({.name = "reconstruct.write", .stage = "Writing maps"}, Write);
}

}  // namespace thaw::reconstruct
