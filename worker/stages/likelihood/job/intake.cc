#include "worker/stages/likelihood/job/intake.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>
#include <tuple>

#include "absl/strings/str_format.h"
#include "proto/likelihood.pb.h"
#include "worker/compute/parallel.h"
#include "worker/io/mrc.h"

namespace thaw::likelihood {
namespace {

constexpr int kSmallestBoxPixels = 16;
constexpr int kLargestBoxPixels = 1024;
constexpr int kPictures = 12;

// Returns the box, after checking that every row's image exists and has it.
absl::StatusOr<int> CheckStacks(const std::string& table_file, const io::ParticleTable& table,
                                TaskContext& context) {
  std::vector<Reference> references;  // Stacks are numbered in order of first use.
  for (size_t row = 0; row < table.rows.size(); ++row) {
    if (table.rows[row].stack != references.size()) continue;
    references.push_back({table.stacks[references.size()], absl::StrCat("row ", row + 1)});
  }
  if (!table.is_bare_stack) THAW_RETURN_IF_ERROR(context.RequireReferenced(table_file, references));

  std::vector<io::MrcHeader> headers(table.stacks.size());
  THAW_RETURN_IF_ERROR(ParallelFor(headers.size(), [&](int i) {
    THAW_ASSIGN_OR_RETURN(
        const io::FileHandle stack,
        OpenStack(context.inputs(), table_file, table.is_bare_stack, table.stacks[i]));
    const absl::StatusOr<io::MrcHeader> header = io::ReadMrcHeader(*stack);
    if (!header.ok()) {
      return absl::Status(
          header.status().code(),
          absl::StrCat(table_file, ": ", references[i].where, ": ", header.status().message()));
    }
    headers[i] = *header;
    return absl::OkStatus();
  }));

  const int box = table.box_pixels > 0 ? table.box_pixels : headers[0].columns;
  for (size_t number = 0; number < table.rows.size(); ++number) {
    const io::ParticleRow& row = table.rows[number];
    const io::MrcHeader& header = headers[row.stack];
    const std::string& stack = table.stacks[row.stack];
    const auto fault = [&](const auto&... cause) {
      return io::BadInput(table.is_bare_stack ? table_file : table.Locate(number), cause...);
    };
    if (header.columns != box || header.rows != box) {
      return fault(
          "the images of ", stack, " are ", header.columns, " x ", header.rows, " pixels, but ",
          header.columns != header.rows ? "particles must be square"
          : table.box_pixels > 0
              ? absl::StrCat("rlnImageSize is ", box,
                             "; if they were rescaled, correct it and rlnImagePixelSize")
              : absl::StrCat("row 1 has a box of ", box, "; mixed boxes are not supported"));
    }
    if (row.section >= header.sections) {
      return fault("image ", row.section + 1, " is past the end of ", stack, ", which holds ",
                   header.sections);
    }
  }
  if (box < kSmallestBoxPixels || box > kLargestBoxPixels) {
    return io::BadInput(table_file, "the box is ", box, " pixels, outside ", kSmallestBoxPixels,
                        " to ", kLargestBoxPixels);
  }
  return box;
}

absl::Status CheckBand(const io::ParticleTable& table, const Settings& settings) {
  const double nyquist_angstrom = 2 * settings.pixel_angstrom;
  const double box_angstrom = settings.box_pixels * settings.pixel_angstrom;
  const double band_angstrom = settings.band_limit_angstrom.value_or(nyquist_angstrom);
  if (band_angstrom < 0.999 * nyquist_angstrom || band_angstrom > box_angstrom / 4) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "--band-limit must be from %g A (two pixels) to %g A (a quarter of the box)",
        nyquist_angstrom, box_angstrom / 4));
  }
  double harmless_angstrom = 0;
  int64_t worst_row = 0;
  for (const io::OpticsGroup& group : table.groups) {
    const double own = io::HarmlessResolutionAngstrom(
        group.aberrations, table.rows[group.first_row].ctf, box_angstrom / 4);
    if (own > harmless_angstrom)
      std::tie(harmless_angstrom, worst_row) = std::pair(own, group.first_row);
  }
  if (harmless_angstrom <= band_angstrom) return absl::OkStatus();
  const double advised = std::ceil(10 * harmless_angstrom) / 10;
  return io::BadInput(
      table.Locate(worst_row),
      "its optics have beam tilt, Zernike terms or a magnification matrix, which thaw does not "
      "model and which matter beyond ",
      advised, " A; give --band-limit ", advised);
}

// All rows but those that repeat an image, as after symmetry expansion. To count one image as
// several would make the error bars too narrow.
std::vector<int64_t> DistinctRows(const io::ParticleTable& table) {
  const auto image = [&](int64_t number) {
    const io::ParticleRow& row = table.rows[number];
    return std::pair(row.stack, row.section);
  };
  std::vector<int64_t> rows(table.rows.size());
  std::iota(rows.begin(), rows.end(), 0);
  std::ranges::stable_sort(rows, {}, image);
  rows.erase(std::ranges::unique(rows, {}, image).begin(), rows.end());
  std::ranges::sort(rows);
  return rows;
}

// Ascending. Written out because std::sample's draws differ between standard libraries.
std::vector<int64_t> Draw(std::vector<int64_t> rows, size_t count, std::mt19937_64& random) {
  count = std::min(count, rows.size());
  for (size_t i = 0; i < count; ++i) std::swap(rows[i], rows[i + random() % (rows.size() - i)]);
  rows.resize(count);
  std::ranges::sort(rows);
  return rows;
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
  const std::string& table_file = options.particles();
  THAW_ASSIGN_OR_RETURN(const io::ParticleTable table, ReadTable(options, context.inputs()));
  Work work;
  Plan& plan = work.plan;
  plan.pixel_angstrom = table.pixel_angstrom;
  plan.table_has_defocus = table.has_defocus;
  plan.particle_count = table.rows.size();
  THAW_ASSIGN_OR_RETURN(plan.box_pixels, CheckStacks(table_file, table, context));
  const Settings settings = SettingsFor(options, plan);
  THAW_RETURN_IF_ERROR(CheckBand(table, settings));
  THAW_ASSIGN_OR_RETURN(
      plan.models,
      SurveyModels(context.inputs(), {options.models().begin(), options.models().end()}, settings,
                   options.representation() == LikelihoodOptions::RESIDUES, plan.notes));

  const std::vector<int64_t> rows = DistinctRows(table);
  if (rows.size() < table.rows.size()) {
    plan.notes.push_back(absl::StrCat(table_file, ": ", table.rows.size() - rows.size(),
                                      " rows repeat an earlier row's image, and were left out"));
  }
  std::mt19937_64 random(settings.seed);
  work.calibration_subset =
      MakeBatch(table_file, table, Draw(rows, CalibrationSubsetSize(settings), random));
  plan.pictured_rows = Draw(rows, kPictures, random);

  const int64_t total = rows.size();
  const int64_t largest = LargestShard(settings, plan.models.entries.size());
  const int64_t shards = (total + largest - 1) / largest;
  for (int64_t i = 0; i < shards; ++i) {
    const std::span own(rows.begin() + total * i / shards, rows.begin() + total * (i + 1) / shards);
    work.shards.push_back(MakeBatch(table_file, table, own));
    plan.shard_sizes.push_back(own.size());
  }
  return work;
}

}  // namespace thaw::likelihood
