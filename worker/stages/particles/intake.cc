#include "worker/stages/particles/intake.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "proto/particles.pb.h"
#include "worker/compute/parallel.h"
#include "worker/io/mrc.h"

namespace thaw::particles {
namespace {

constexpr int kSmallestBoxPixels = 16;
constexpr int kLargestBoxPixels = 1024;

std::optional<double> IfGiven(bool given, double value) {
  return given ? std::optional(value) : std::nullopt;
}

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

// The index in `own` of all[index], which is added on first use.
template <typename T>
int Renumber(int index, const std::vector<T>& all, std::vector<T>& own, std::map<int, int>& known) {
  const auto [entry, added] = known.try_emplace(index, own.size());
  if (added) own.push_back(all[index]);
  return entry->second;
}

}  // namespace

absl::StatusOr<io::ParticleTable> ReadTable(const ParticleOptions& options, const Inputs& inputs,
                                            const Needs& needs) {
  const std::string& name = options.particles();
  THAW_ASSIGN_OR_RETURN(const io::FileHandle file, inputs.Open(name));
  const io::SuppliedOptics supplied = {
      IfGiven(options.has_pixel_angstrom(), options.pixel_angstrom()),
      IfGiven(options.has_voltage_kv(), options.voltage_kv()),
      IfGiven(options.has_spherical_aberration_mm(), options.spherical_aberration_mm()),
      IfGiven(options.has_amplitude_contrast(), options.amplitude_contrast())};
  THAW_ASSIGN_OR_RETURN(io::ParticleTable table, io::ReadParticleTable(file, supplied));

  if (!needs.poses_for.empty() && table.first_row_without_angles) {
    return io::BadInput(
        table.is_bare_stack ? name : table.Locate(*table.first_row_without_angles), needs.poses_for,
        " needs rlnAngleRot, rlnAngleTilt and rlnAnglePsi, but one is missing or unset");
  }
  if (needs.defocus && !table.has_defocus) {
    return io::BadInput(name, "has no defocus (rlnDefocusU and rlnDefocusV are missing)");
  }
  return table;
}

absl::StatusOr<ParticleSet> Intake(const ParticleOptions& options, TaskContext& context,
                                   const Needs& needs) {
  ParticleSet set{.file = options.particles()};
  THAW_ASSIGN_OR_RETURN(set.table, ReadTable(options, context.inputs(), needs));
  THAW_ASSIGN_OR_RETURN(set.box_pixels, CheckStacks(set.file, set.table, context));
  set.pixel_angstrom = set.table.pixel_angstrom;
  return set;
}

std::vector<int64_t> AllRows(const io::ParticleTable& table) {
  std::vector<int64_t> rows(table.rows.size());
  std::iota(rows.begin(), rows.end(), 0);
  return rows;
}

std::vector<int64_t> DistinctRows(const io::ParticleTable& table) {
  const auto image = [&](int64_t number) {
    const io::ParticleRow& row = table.rows[number];
    return std::pair(row.stack, row.section);
  };
  std::vector<int64_t> rows = AllRows(table);
  std::ranges::stable_sort(rows, {}, image);
  rows.erase(std::ranges::unique(rows, {}, image).begin(), rows.end());
  std::ranges::sort(rows);
  return rows;
}

// Written out because std::sample's draws differ between standard libraries.
std::vector<int64_t> Draw(std::vector<int64_t> rows, size_t count, std::mt19937_64& random) {
  count = std::min(count, rows.size());
  for (size_t i = 0; i < count; ++i) std::swap(rows[i], rows[i + random() % (rows.size() - i)]);
  rows.resize(count);
  std::ranges::sort(rows);
  return rows;
}

Batch MakeBatch(const ParticleSet& set, std::span<const int64_t> rows) {
  const io::ParticleTable& table = set.table;
  Batch batch{.box_pixels = set.box_pixels,
              .pixel_angstrom = set.pixel_angstrom,
              .row_numbers = {rows.begin(), rows.end()},
              .table = set.file,
              .is_bare_stack = table.is_bare_stack};
  std::map<int, int> stacks;
  std::map<int, int> groups;
  for (const int64_t number : rows) {
    io::ParticleRow& row = batch.rows.emplace_back(table.rows[number]);
    row.stack = Renumber(row.stack, table.stacks, batch.stacks, stacks);
    row.group = Renumber(row.group, table.groups, batch.groups, groups);
  }
  return batch;
}

std::vector<Batch> Shards(const ParticleSet& set, std::span<const int64_t> rows, int64_t largest) {
  const int64_t total = rows.size();
  const int64_t count = (total + largest - 1) / largest;
  std::vector<Batch> shards(count);
  for (int64_t i = 0; i < count; ++i) {
    shards[i] =
        MakeBatch(set, {rows.begin() + total * i / count, rows.begin() + total * (i + 1) / count});
  }
  return shards;
}

}  // namespace thaw::particles
