#include "worker/stages/classify/results.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "absl/strings/str_format.h"
#include "nlohmann/json.hpp"
#include "worker/io/mrc.h"
#include "worker/io/npy.h"
#include "worker/io/report/chart.h"
#include "worker/stages/particles/output_table.h"

namespace thaw::classify {
namespace {

// `labels` is NaN for a row that was left out.
std::string EncodeParticles(const io::ParticleTable& table, const Model& model,
                            std::span<const Assignment> assignments,
                            std::span<const double> labels) {
  std::vector<particles::Column> columns =
      particles::PoseColumns(table, [&](int64_t row) -> std::optional<Pose> {
        const Assignment& own = assignments[row];
        if (own.number < 0) return std::nullopt;
        const Vector3 moved =
            RotationOf({0, 0, own.psi_degrees}) * model.classes[own.number].centre_angstrom;
        return Pose{0, 0, own.psi_degrees, own.origin_x_angstrom - moved.x,
                    own.origin_y_angstrom - moved.y};
      });
  // A table that had no 3D poses must not seem to have them now.
  if (!table.particles().Column("rlnAngleRot")) columns.erase(columns.begin(), columns.begin() + 2);
  columns.push_back({"rlnClassNumber", [&](int64_t row) { return std::fmax(labels[row], 0); }, 0});
  columns.push_back(
      {"thawClassProbability", [&](int64_t row) { return assignments[row].probability; }, 2});
  return particles::EncodeStar(table, columns);
}

report::Figure Convergence(const Model& model) {
  report::Layer line{.y = model.mean_log_evidence};
  line.x.resize(line.y.size());
  std::iota(line.x.begin(), line.x.end(), 1);
  return report::Draw("convergence", "It also rises as finer detail joins the comparison.",
                      {.x = {.title = "Iteration", .whole_numbers = true},
                       .y = {.title = "Mean log-likelihood over noise (nats)"},
                       .layers = {line}});
}

}  // namespace

absl::Status Publish(const Plan& plan, const Model& model, const particles::ParticleSet& set,
                     std::span<const Assignment> assignments, TaskContext& context) {
  std::vector<int64_t> members(plan.classes);
  for (const Assignment& assignment : assignments) {
    if (assignment.number >= 0) ++members[assignment.number];
  }
  const int64_t used = std::reduce(members.begin(), members.end());
  std::vector<int> order(plan.classes), place(plan.classes);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](int number) { return members[number]; });

  float black = 0, white = 0;
  for (const Class& one : model.classes) {
    black = std::min(black, std::ranges::min(one.image));
    white = std::max(white, std::ranges::max(one.image));
  }
  std::vector<float> stack;
  std::string csv = "class,particles,share,resolution\n";
  report::Gallery gallery{.caption = "CTF-corrected, on one scale, with y downward."};
  report::Layer bars{.mark = report::Mark::kBars};
  double mean_shell = 0;
  for (int i = 0; i < plan.classes; ++i) {
    const Class& one = model.classes[order[i]];
    const int64_t count = members[order[i]];
    const double resolution = plan.layout.box_angstrom() / one.resolution_shell;
    place[order[i]] = i + 1;
    mean_shell += one.share * one.resolution_shell;
    stack.insert(stack.end(), one.image.begin(), one.image.end());
    absl::StrAppendFormat(&csv, "%d,%d,%.5f,%.2f\n", i + 1, count, one.share, resolution);
    THAW_ASSIGN_OR_RETURN(std::string png, report::GreyPng(one.image, model.size, black, white));
    gallery.items.push_back(
        {{std::move(png)}, absl::StrFormat("%d: %d, %.0f Å", i + 1, count, resolution)});
    bars.x.push_back(i + 1);
    bars.y.push_back(count);
  }
  std::vector<double> labels(assignments.size(), NAN);
  for (size_t row = 0; row < labels.size(); ++row) {
    if (assignments[row].number >= 0) labels[row] = place[assignments[row].number];
  }
  context.Result("classes.mrcs", Blob(io::EncodeMrcStack(stack, model.size, set.pixel_angstrom)));
  context.Result("classes.csv", Blob(std::move(csv)));
  context.Result("labels.npy", Blob(io::EncodeNpy(labels, {std::ssize(labels)})));
  context.Result("particles.star", Blob(EncodeParticles(set.table, model, assignments, labels)));

  const double resolution = plan.layout.box_angstrom() / mean_shell;
  context.Summarize("classify", {{"particles", used},
                                 {"classes", plan.classes},
                                 {"geometry_prior", plan.layout.has_sites},
                                 {"mean_resolution_angstrom", resolution},
                                 {"shift_sigma_angstrom", model.shift_sigma_angstrom},
                                 {"mean_log_likelihood", model.mean_log_evidence}});
  const report::Section section{
      "Classes",
      {report::Facts{{{"Particles", absl::StrCat(used)},
                      {"Classes", absl::StrCat(plan.classes)},
                      {"Typical resolution", absl::StrFormat("%.1f Å", resolution)},
                      {"Centring error", absl::StrFormat("%.1f Å", model.shift_sigma_angstrom)},
                      {"Prior from vesicles", plan.layout.has_sites ? "yes" : "no"}}},
       report::Paragraph{"Under each class are its number, its particles and its resolution. That "
                         "figure ranks classes, but is optimistic: both halves of a class were "
                         "aligned to the same average."},
       gallery,
       report::Draw("sizes", "Particles by their likeliest class.",
                    {.x = {.title = "Class", .whole_numbers = true},
                     .y = {.title = "Particles", .from_zero = true},
                     .layers = {bars}}),
       Convergence(model)}};
  context.Result("report.html", Blob(report::RenderHtml("2D classes", set.file, {&section, 1})));
  if (used < plan.layout.particles) {
    context.Warn(
        absl::StrCat(set.file, ": left out ", plan.layout.particles - used, " blank images"));
  }
  context.Conclude(absl::StrFormat("Sorted %d particles into %d class%s, of typically %.0f A.",
                                   used, plan.classes, plan.classes == 1 ? "" : "es", resolution));
  return absl::OkStatus();
}

}  // namespace thaw::classify
