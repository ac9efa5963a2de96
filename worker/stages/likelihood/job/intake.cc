#include "worker/stages/likelihood/job/intake.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "absl/strings/str_format.h"
#include "proto/likelihood.pb.h"
#include "worker/stages/likelihood/job/job.h"
#include "worker/stages/particles/intake.h"
#include "worker/stages/particles/provenance.h"

namespace thaw::likelihood {
namespace {

constexpr int kPictures = 12;
// One particle in so many is scored twice, if they are enough to give a profile.
constexpr size_t kRowsPerCoarseRow = 8;
constexpr size_t kFewestCoarseRows = 250;
constexpr size_t kMostCoarseValues = 4e5;

absl::Status CheckBand(const Settings& settings) {
  const double nyquist_angstrom = 2 * settings.pixel_angstrom;
  const double box_angstrom = settings.box_pixels * settings.pixel_angstrom;
  const double band_angstrom = settings.band_limit_angstrom.value_or(nyquist_angstrom);
  if (band_angstrom < 0.999 * nyquist_angstrom || band_angstrom > box_angstrom / 4) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "--band-limit must be from %g A (two pixels) to %g A (a quarter of the box)",
        nyquist_angstrom, box_angstrom / 4));
  }
  return absl::OkStatus();
}

// Of the sizes at which crops are shared, the least that reaches the finest band in question.
int UsefulBox(const Settings& settings) {
  constexpr double kFinestLearnedBandAngstrom = 3.6;
  constexpr int kStep = 64;
  if (settings.as_bioem) return settings.box_pixels;
  const double band =
      std::min(settings.band_limit_angstrom.value_or(HUGE_VAL), kFinestLearnedBandAngstrom);
  const double needed = 2 * settings.box_pixels * settings.pixel_angstrom / band + 2;
  return kStep * std::max<int>(2, std::ceil(needed / kStep));
}

// About three seconds of one core, but enough to occupy many, and never over 256 MB of images.
int64_t LargestShard(const Settings& settings, int model_count) {
  const double pixels = settings.box_pixels * settings.box_pixels;
  const double relative_cost =
      pixels / (128 * 128) * (20 + model_count) / 40 * settings.effort * (settings.defocus ? 4 : 1);
  return std::min(std::clamp(1024 / relative_cost, 256.0, 4096.0),
                  256e6 / (pixels * sizeof(float)));
}

}  // namespace

absl::StatusOr<Work> PlanWork(const LikelihoodOptions& options, TaskContext& context) {
  THAW_RETURN_IF_ERROR(CheckCombinations(options));
  THAW_ASSIGN_OR_RETURN(particles::ParticleSet set,
                        particles::Intake(options.particle_input(), context, NeedsOf(options)));
  THAW_RETURN_IF_ERROR(SupplyDefocus(options, set.table));
  const auto& files = options.model_input().models();
  THAW_RETURN_IF_ERROR(particles::KeepUnseen(std::vector<std::string>(files.begin(), files.end()),
                                             context.inputs(), set));
  const io::ParticleTable& table = set.table;
  Work work{.plan = {.box_pixels = set.box_pixels,
                     .pixel_angstrom = set.pixel_angstrom,
                     .table_has_defocus = table.has_defocus,
                     .table_has_poses = !table.first_row_without_angles,
                     .particle_count = std::ssize(table.rows),
                     .notes = set.notes}};
  Plan& plan = work.plan;
  Settings settings = SettingsFor(options, plan);
  THAW_RETURN_IF_ERROR(CheckBand(settings));
  THAW_ASSIGN_OR_RETURN(plan.models,
                        context.arguments().Has(kModelsArgument)
                            ? Unpack<models::ModelSet>(context.arguments(), kModelsArgument)
                            : models::SurveyModels(options.model_input(), context.inputs(),
                                                   {set.box_pixels, set.pixel_angstrom,
                                                    settings.symmetry != "C1", /*is_path=*/true}));
  plan.notes.insert(plan.notes.end(), plan.models.notes.begin(), plan.models.notes.end());
  if (!plan.models.disorder.empty()) {
    if (context.arguments().Has(kPathArgument))
      return absl::InvalidArgumentError(plan.models.disorder);
    plan.notes.push_back("if a profile is to follow: " + plan.models.disorder);
  }

  if (context.arguments().Has(kWholePlanArgument)) {
    THAW_ASSIGN_OR_RETURN(Plan whole, Unpack<Plan>(context.arguments(), kWholePlanArgument));
    plan.focus = std::move(whole.focus);
  } else if (options.has_focus_mask()) {
    THAW_ASSIGN_OR_RETURN(plan.focus,
                          PlanFocus(context.inputs(), options.focus_mask(), plan.models));
  }
  particles::Crop(UsefulBox(settings), set);
  plan.box_pixels = set.box_pixels;
  plan.pixel_angstrom = set.pixel_angstrom;
  plan.models.resolution_angstrom = plan.focus.backdrop.resolution_angstrom =
      2 * set.pixel_angstrom;
  settings = SettingsFor(options, plan);

  // To count one image as several would make the error bars too narrow.
  const std::vector<int64_t> rows = particles::DistinctRows(table);
  if (const size_t kept = particles::AllRows(table).size(); rows.size() < kept) {
    plan.notes.push_back(absl::StrCat(set.file, ": ", kept - rows.size(),
                                      " rows repeat an earlier row's image, and were left out"));
  }
  std::mt19937_64 random(settings.seed);
  work.calibration_subset =
      particles::MakeBatch(set, particles::Draw(rows, LargestCalibrationSubset(settings), random));
  plan.pictured_rows = particles::Draw(rows, kPictures, random);
  const size_t models = plan.models.entries.size();
  work.shards = particles::Shards(set, rows, LargestShard(settings, models));
  const size_t coarse = std::min(rows.size() / kRowsPerCoarseRow, kMostCoarseValues / models);
  if (coarse >= kFewestCoarseRows && models > 1 && !context.arguments().Has(kModelsArgument)) {
    work.coarse_shards = particles::Shards(set, particles::Draw(rows, coarse, random),
                                           LargestShard(settings, models));
  }
  for (const particles::Batch& shard : work.shards) plan.shard_sizes.push_back(shard.size());
  return work;
}

}  // namespace thaw::likelihood
