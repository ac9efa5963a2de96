#include "worker/stages/likelihood/job/job.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "absl/strings/str_format.h"
#include "nlohmann/json.hpp"
#include "proto/digest.h"
#include "proto/likelihood.pb.h"
#include "worker/io/mrc.h"
#include "worker/io/npy.h"
#include "worker/io/report/handover.h"
#include "worker/stages/likelihood/job/findings.h"
#include "worker/stages/likelihood/job/intake.h"
#include "worker/stages/likelihood/job/poses_table.h"

namespace thaw::likelihood {
namespace {

using particles::Batch;

constexpr double kBytesPerCheck = 1e9;  // A few seconds of a network disk.

std::string ShardName(size_t number) { return absl::StrCat("shard.", number); }
std::string CoarseShardName(size_t number) { return absl::StrCat("coarse.", number); }

absl::Status Cancelled() { return absl::CancelledError("the job was cancelled"); }

absl::StatusOr<std::vector<Particle>> LoadParticles(const Inputs& inputs, const Batch& batch,
                                                    const Plan& plan) {
  std::vector<Particle> all(batch.size());
  THAW_RETURN_IF_ERROR(
      particles::ForEachParticle(inputs, batch, [&](int i, particles::Particle& one) {
        all[i] = {.row = one.row, .image = std::move(one.image), .ctf = one.ctf};
        if (plan.table_has_poses) all[i].pose = one.pose;
      }));
  return all;
}

absl::StatusOr<Models> OpenModels(const Inputs& inputs, const Plan& plan) {
  Models opened{.are_maps = plan.models.kind == models::ModelKind::kMap};
  THAW_ASSIGN_OR_RETURN(opened.load, OpenFocused(inputs, plan.models, plan.focus));
  for (const models::ModelEntry& entry : plan.models.entries) opened.names.push_back(entry.name);
  return opened;
}

absl::Status Intake(const LikelihoodOptions& options, TaskContext& context) {
  THAW_ASSIGN_OR_RETURN(const Work work, PlanWork(options, context));
  const Blob plan = Pack(work.plan);
  Blobs everything = {{"plan", plan}, {"subset", Pack(work.calibration_subset)}};
  if (context.arguments().Has(kWholePlanArgument)) everything.Set(kWholePlanArgument, Blob(""));
  const double image_bytes = sizeof(float) * work.plan.box_pixels * work.plan.box_pixels;
  std::vector<Task> checks;
  for (size_t i = 0; i < work.shards.size(); ++i) {
    if (checks.empty() || checks.back().units * image_bytes > kBytesPerCheck) {
      checks.emplace_back("likelihood.check", options, Blobs{{"plan", plan}}, 0);
    }
    const Blob shard = Pack(work.shards[i]);
    everything.Set(ShardName(i), shard);
    checks.back().arguments.Set(ShardName(i), shard);
    checks.back().units += work.plan.shard_sizes[i];
  }
  for (size_t i = 0; i < work.coarse_shards.size(); ++i)
    everything.Set(CoarseShardName(i), Pack(work.coarse_shards[i]));
  context.Fork(std::move(checks), Task("likelihood.calibrate", options, everything));
  return absl::OkStatus();
}

// Reads the images of a few shards, so that a bad one stops the job before its heavy work.
absl::Status Check(const LikelihoodOptions& /*options*/, TaskContext& context) {
  THAW_ASSIGN_OR_RETURN(const Plan plan, Unpack<Plan>(context.arguments(), "plan"));
  std::vector<Batch> batches;
  double total = 0;
  for (size_t i = 0; i < plan.shard_sizes.size(); ++i) {
    if (!context.arguments().Has(ShardName(i))) continue;
    THAW_ASSIGN_OR_RETURN(batches.emplace_back(), Unpack<Batch>(context.arguments(), ShardName(i)));
    total += plan.shard_sizes[i];
  }
  double done = 0;
  for (const Batch& batch : batches) {
    // Loading a cropped image leaves it in the cache, so its stack need not be read again.
    THAW_RETURN_IF_ERROR(batch.box_pixels < batch.uncropped_box_pixels
                             ? ForEachParticle(
                                   context.inputs(), batch, [](int, particles::Particle&) {})
                             : CheckImages(context.inputs(), batch));
    done += batch.rows.size();
    if (!context.Progress(done, total)) return Cancelled();
  }
  return absl::OkStatus();
}

absl::Status CalibrateAndShard(const LikelihoodOptions& options, TaskContext& context) {
  const Blobs& arguments = context.arguments();
  THAW_ASSIGN_OR_RETURN(const Plan plan, Unpack<Plan>(arguments, "plan"));
  THAW_ASSIGN_OR_RETURN(const Batch batch, Unpack<Batch>(arguments, "subset"));
  const Settings settings = SettingsFor(options, plan);
  THAW_ASSIGN_OR_RETURN(const auto subset, LoadParticles(context.inputs(), batch, plan));
  THAW_ASSIGN_OR_RETURN(const Models models, OpenModels(context.inputs(), plan));
  THAW_ASSIGN_OR_RETURN(const Calibration calibration,
                        Calibrate(settings, models, subset,
                                  [&](double share) { return context.Progress(share, 1); }));

  THAW_ASSIGN_OR_RETURN(const Blob packed_plan, arguments.Get("plan"));
  const Blobs frozen = {{"plan", packed_plan}, {"calibration", Pack(calibration)}};
  std::vector<Task> shards;
  for (size_t i = 0; i < plan.shard_sizes.size(); ++i) {
    THAW_ASSIGN_OR_RETURN(const Blob rows, arguments.Get(ShardName(i)));
    shards.emplace_back("likelihood.score", options, frozen, plan.shard_sizes[i])
        .arguments.Set("rows", rows);
  }
  Calibration coarse = calibration;
  coarse.band_limit_angstrom *= kCoarseBandFactor;
  for (size_t i = 0; arguments.Has(CoarseShardName(i)); ++i) {
    THAW_ASSIGN_OR_RETURN(const Batch rows, Unpack<Batch>(arguments, CoarseShardName(i)));
    shards.emplace_back(
        "likelihood.score", options,
        Blobs{{"plan", packed_plan}, {"calibration", Pack(coarse)}, {"rows", Pack(rows)}},
        rows.size());
  }
  if (!arguments.Has(kWholePlanArgument)) context.Foresee(0);
  context.Fork(std::move(shards), Task("likelihood.merge", options, frozen));
  return absl::OkStatus();
}

bool IsLeftOut(const ParticleScore& score) { return std::isnan(score.log_likelihood[0]); }

absl::Status Score(const LikelihoodOptions& options, TaskContext& context) {
  const Blobs& arguments = context.arguments();
  THAW_ASSIGN_OR_RETURN(const Plan plan, Unpack<Plan>(arguments, "plan"));
  THAW_ASSIGN_OR_RETURN(const Calibration calibration,
                        Unpack<Calibration>(arguments, "calibration"));
  THAW_ASSIGN_OR_RETURN(const Batch batch, Unpack<Batch>(arguments, "rows"));
  const Settings settings = SettingsFor(options, plan);
  const auto create = [&]() -> absl::StatusOr<std::unique_ptr<Scorer>> {
    THAW_ASSIGN_OR_RETURN(const Models models, OpenModels(context.inputs(), plan));
    return Scorer::Create(settings, calibration, models, context.device());
  };
  const std::string key =
      Sha256Of(*arguments.Read("plan")) + Sha256Of(*arguments.Read("calibration"));
  THAW_ASSIGN_OR_RETURN(const auto scorer, context.Prepared<Scorer>(key, create));
  THAW_ASSIGN_OR_RETURN(const auto particles, LoadParticles(context.inputs(), batch, plan));

  Scores scores{.row_numbers = batch.row_numbers};
  const double total = particles.size();
  THAW_ASSIGN_OR_RETURN(scores.particles, scorer->Score(particles, [&](double share) {
    return context.Progress(share * total, total);
  }));
  for (size_t i = 0; i < particles.size(); ++i) {
    const ParticleScore& score = scores.particles[i];
    if (IsLeftOut(score) || !std::ranges::binary_search(plan.pictured_rows, particles[i].row))
      continue;
    scores.pictures.push_back(
        MakePicture(particles[i], scorer->Render(particles[i], score), plan.box_pixels));
  }
  context.Output("scores", Pack(scores));
  return absl::OkStatus();
}

std::string EncodeMatrix(const Findings& findings) {
  const int64_t rows = findings.by_row.size();
  const int64_t columns = findings.plan.models.entries.size();
  std::vector<double> matrix(rows * columns, std::numeric_limits<double>::quiet_NaN());
  for (int64_t row = 0; row < rows; ++row) {
    if (const ParticleScore* score = findings.by_row[row]) {
      std::ranges::copy(score->log_likelihood, matrix.begin() + row * columns);
    }
  }
  return io::EncodeNpy(matrix, {rows, columns});
}

std::string EncodeFit(const Findings& findings) {
  std::vector<double> values(2 * findings.by_row.size(), std::numeric_limits<double>::quiet_NaN());
  for (size_t row = 0; row < findings.by_row.size(); ++row) {
    if (findings.by_row[row] == nullptr) continue;
    values[2 * row] = findings.verdicts[row].probability;
    values[2 * row + 1] = findings.by_row[row]->misfit.Share();
  }
  return io::EncodeNpy(values, {std::ssize(findings.by_row), 2});
}

absl::Status Publish(const Findings& findings, const io::ParticleTable& table,
                     TaskContext& context) {
  std::string matrix = EncodeMatrix(findings);
  const nlohmann::ordered_json summary = Summary(findings);
  Handover handover{.matrix_sha256 = Sha256Of(matrix),
                    .summary_json = summary.dump(-1, ' ', false,
                                                 nlohmann::ordered_json::error_handler_t::replace)};
  for (const models::ModelEntry& entry : findings.plan.models.entries)
    handover.model_names.push_back(entry.name);
  HandOver(findings, table, handover);
  THAW_ASSIGN_OR_RETURN(handover.sections.emplace_back(), FitSection(findings));
  THAW_ASSIGN_OR_RETURN(handover.sections.emplace_back(), ReportSection(findings));
  if (findings.junk) context.Result("fit.npy", Blob(EncodeFit(findings)));
  if (!findings.calibration.fit.background.empty()) {
    context.Result("background.mrc", Blob(io::EncodeMrcMap(findings.Background())));
  }

  for (const auto& [name, blob] : Blobs{{kMatrixName, Blob(std::move(matrix))},
                                        {kHandoverName, Blob(SerializeHandover(handover))}}) {
    context.Result(name, blob);
    context.Output(name, blob);
  }
  context.Result("poses.star", Blob(PosesTable(table, findings)));
  context.Result("report.html",
                 Blob(report::RenderHtml("Likelihood", table.star.name(), handover.sections)));
  context.Summarize("likelihood", summary);
  for (const std::string& note : findings.plan.notes) context.Warn(note);
  if (findings.junk && findings.junk->share() > 0) {
    context.Conclude(absl::StrFormat("%.1f%% of the images are junk, or states off the path.",
                                     100 * findings.junk->share()));
  }
  context.Conclude(absl::StrFormat("Scored %d particles against %d model%s, to %.1f A.",
                                   findings.scored.size(), handover.model_names.size(),
                                   handover.model_names.size() == 1 ? "" : "s",
                                   findings.calibration.band_limit_angstrom));
  return absl::OkStatus();
}

absl::Status Merge(const LikelihoodOptions& options, TaskContext& context) {
  Findings findings;
  THAW_ASSIGN_OR_RETURN(findings.plan, Unpack<Plan>(context.arguments(), "plan"));
  THAW_ASSIGN_OR_RETURN(findings.calibration,
                        Unpack<Calibration>(context.arguments(), "calibration"));
  for (const auto& [name, blob] : context.arguments()) context.Output(name, blob);
  findings.settings = SettingsFor(options, findings.plan);
  THAW_ASSIGN_OR_RETURN(
      io::ParticleTable table,
      particles::ReadTable(options.particle_input(), context.inputs(), NeedsOf(options)));
  THAW_RETURN_IF_ERROR(SupplyDefocus(options, table));
  findings.by_row.resize(table.rows.size());

  std::vector<Scores> shards(context.children().size());  // The findings point into these.
  std::vector<int64_t> blank_rows;
  for (size_t shard = 0; shard < shards.size(); ++shard) {
    Scores& scores = shards[shard];
    THAW_ASSIGN_OR_RETURN(scores, Unpack<Scores>(context.children()[shard], "scores"));
    if (scores.row_numbers.back() >= std::ssize(table.rows)) {
      return io::BadInput(options.particle_input().particles(), "has changed since the job began");
    }
    if (shard >= findings.plan.shard_sizes.size()) {
      findings.coarse.push_back(&scores);
      continue;
    }
    for (size_t i = 0; i < scores.particles.size(); ++i) {
      if (IsLeftOut(scores.particles[i])) {
        blank_rows.push_back(scores.row_numbers[i]);
      } else {
        findings.scored.push_back(&scores.particles[i]);
        findings.by_row[scores.row_numbers[i]] = &scores.particles[i];
      }
    }
    findings.pictures.insert(findings.pictures.end(), scores.pictures.begin(),
                             scores.pictures.end());
  }
  if (findings.scored.empty())
    return io::BadInput(options.particle_input().particles(), "every image is blank");
  if (!blank_rows.empty()) {
    findings.plan.notes.push_back(absl::StrCat(
        options.particle_input().particles(), ": row ", blank_rows[0] + 1,
        blank_rows.size() > 1 ? absl::StrCat(" and ", blank_rows.size() - 1, " more") : "",
        ": the image is blank, and was left out"));
  }
  findings.JudgeJunk();
  for (const std::string& note : FitNotes(findings)) findings.plan.notes.push_back(note);
  return Publish(findings, table, context);
}

}  // namespace

void RegisterLikelihood(Registry& registry) {
  registry.Add({.name = "likelihood", .stage = "Reading inputs", .intake = true}, Intake);
  registry.Add(
      {.name = "likelihood.check", .stage = "Checking images", .unit = "particles", .intake = true},
      Check);
  registry.Add({.name = "likelihood.calibrate", .stage = "Learning noise and contrast"},
               CalibrateAndShard);
  registry.Add({.name = "likelihood.score", .stage = "Scoring", .unit = "particles", .gpu = true},
               Score);
  registry.Add({.name = "likelihood.merge", .stage = "Writing likelihoods"}, Merge);
}

}  // namespace thaw::likelihood
