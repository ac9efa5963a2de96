#include "worker/stages/micrographs/intake.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "proto/micrographs.pb.h"
#include "worker/io/file_kind.h"
#include "worker/io/text.h"
#include "worker/stages/micrographs/output_table.h"

namespace thaw::micrographs {
namespace {

constexpr int kSmallestSide = 64;
constexpr double kSmallestFieldAngstrom = 200, kLargestPixelAngstrom = 20;
constexpr int kMostPerShard = 8;
constexpr double kPixelsPerShard = 1e8;  // Frames count, since they take time.

absl::Status ReadMergeColumns(const io::MicrographTable& table, int64_t row, Entry& entry) {
  if (!table.rows().Column(kMergeLabels[0])) return absl::OkStatus();
  std::vector<std::string_view> values;
  io::SplitStarRow(table.rows().rows[row], values);
  for (const std::string_view label : kMergeLabels) {
    const std::optional<int> column = table.rows().Column(label);
    const std::optional<double> value = column ? io::ParseNumber(values[*column]) : std::nullopt;
    const double least = label == "thawFrames" ? 1 : label.ends_with("Angle") ? -720 : 0;
    if (!value || *value < least || *value > 1e6) {
      return io::BadInput(table.star.Locate(table.rows(), row), std::string(label),
                          " is missing, or is not as thaw merge wrote it");
    }
    entry.merge_columns.push_back(*value);
  }
  return absl::OkStatus();
}

absl::Status AddTable(const std::string& file, const MicrographOptions& options,
                      TaskContext& context, std::vector<Entry>& entries) {
  THAW_ASSIGN_OR_RETURN(const io::MicrographTable table,
                        ReadTable(file, options, context.inputs()));
  std::vector<Reference> references;
  for (const io::Micrograph& row : table.micrographs) {
    references.push_back({row.name, absl::StrCat("row ", row.first_row + 1), /*optional=*/true});
    entries.push_back({.file = file,
                       .reference = row.name,
                       .pixel_angstrom = row.pixel_angstrom,
                       .voltage_kv = row.voltage_kv,
                       .has_ctf = row.ctf.has_value(),
                       .ctf = row.ctf.value_or(Ctf()),
                       .frame_dose = row.dose_per_frame,
                       .total_dose = row.total_dose,
                       .earlier_dose = row.pre_exposure});
    THAW_RETURN_IF_ERROR(ReadMergeColumns(table, row.first_row, entries.back()));
  }
  return context.RequireReferenced(file, references);
}

absl::StatusOr<std::unique_ptr<const io::ImageFile>> OpenEntry(const Inputs& inputs,
                                                               const Entry& entry) {
  if (!entry.reference.empty() && !inputs.HasReferenced(entry.file, entry.reference)) {
    return io::BadInput(entry.reference, "was not found; ", entry.file,
                        " names it (--root gives a folder to look in)");
  }
  THAW_ASSIGN_OR_RETURN(const io::FileHandle file,
                        inputs.OpenReferenced(entry.file, entry.reference));
  return io::OpenMicrograph(file);
}

absl::Status ReadHeader(const Inputs& inputs, Entry& entry) {
  THAW_ASSIGN_OR_RETURN(const auto images, OpenEntry(inputs, entry));
  const io::ImageShape& shape = images->shape();
  entry.width = shape.width;
  entry.height = shape.height;
  entry.frames = shape.count;
  // Beside a summed image, a dose per frame is that of the movie it once was.
  if (entry.frames == 1 || entry.frame_dose == 0)
    entry.frame_dose = entry.total_dose / entry.frames;
  if (entry.pixel_angstrom == 0) entry.pixel_angstrom = shape.pixel_angstrom;
  if (entry.pixel_angstrom == 0) {
    return io::BadInput(entry.name(), "has no pixel size; give it with --pixel-size");
  }
  const auto [shorter, longer] = std::minmax(shape.width, shape.height);
  if (shorter < kSmallestSide || longer > kLargestPlaneSide) {
    return io::BadInput(entry.name(), "has ", shape.width, " x ", shape.height,
                        " pixels; each side must have from 64 to 16384");
  }
  if (entry.pixel_angstrom > kLargestPixelAngstrom ||
      shorter * entry.pixel_angstrom < kSmallestFieldAngstrom) {
    return io::BadInput(entry.name(), "a pixel size of ", entry.pixel_angstrom,
                        " A is over 20 A, or makes the image under 200 A wide; see --pixel-size");
  }
  return absl::OkStatus();
}

// The file's name without its suffix, after as many of its folders as there are.
std::string StemOf(const std::string& name, size_t folders) {
  std::vector<std::string> parts = absl::StrSplit(name, '/', absl::SkipEmpty());
  std::erase_if(parts, [](const std::string& part) { return part == "." || part == ".."; });
  if (parts.empty()) return "micrograph";
  parts.back() = std::string(absl::StripSuffix(parts.back(), ".gz"));
  if (const size_t dot = parts.back().rfind('.'); dot != 0)
    parts.back() = parts.back().substr(0, dot);
  std::string stem =
      absl::StrJoin(parts.end() - std::min(parts.size(), folders + 1), parts.end(), "_");
  return stem.starts_with('.') ? "_" + stem : stem;
}

absl::Status ChooseStems(std::vector<Entry>& entries) {
  constexpr size_t kMostFolders = 8;
  for (size_t folders = 0;; ++folders) {
    std::map<std::string, const Entry*> owners;
    const Entry* twin = nullptr;
    for (Entry& entry : entries) {
      entry.stem = StemOf(entry.name(), folders);
      const auto [owner, fresh] = owners.emplace(entry.stem, &entry);
      if (fresh) continue;
      twin = owner->second;
      if (folders < kMostFolders) break;
      return io::BadInput(entry.name(), "would be written to the same file as ", twin->name(),
                          "; name each micrograph once");
    }
    if (twin == nullptr) return absl::OkStatus();
  }
}

}  // namespace

absl::StatusOr<std::vector<Entry>> Intake(std::span<const std::string> files,
                                          const MicrographOptions& options, TaskContext& context) {
  std::vector<Entry> entries;
  for (const std::string& file : files) {
    THAW_ASSIGN_OR_RETURN(const io::FileHandle handle, context.inputs().Open(file));
    if (IsTable(handle)) {
      THAW_RETURN_IF_ERROR(AddTable(file, options, context, entries));
    } else {
      entries.push_back({.file = file,
                         .pixel_angstrom = options.pixel_angstrom(),
                         .voltage_kv = options.voltage_kv()});
    }
  }
  for (Entry& entry : entries) {
    absl::Status status = ReadHeader(context.inputs(), entry);
    if (!status.ok() && !IsFault(status)) return status;
    entry.fault = std::string(status.message());
  }
  THAW_RETURN_IF_ERROR(RequireAny(entries));
  THAW_RETURN_IF_ERROR(ChooseStems(entries));
  return entries;
}

void LeaveOutMovies(std::span<Entry> entries) {
  for (Entry& entry : entries) {
    if (!entry.fault.empty() || entry.frames == 1) continue;
    entry.fault = absl::StrCat(entry.name(), ": holds ", entry.frames,
                               " images; run thaw merge on a movie first");
  }
}

absl::Status RequireAny(std::span<const Entry> entries) {
  if (std::ranges::any_of(entries, [](const Entry& entry) { return entry.fault.empty(); })) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(absl::StrCat(
      entries[0].fault, entries.size() > 1 ? ". No other micrograph can be used either" : ""));
}

std::vector<std::string> Faults(std::span<const Entry> entries) {
  std::vector<std::string> faults;
  for (const Entry& entry : entries) {
    if (!entry.fault.empty()) faults.push_back(entry.fault);
  }
  return faults;
}

void WarnOfFaults(std::span<const Entry> entries, TaskContext& context) {
  constexpr size_t kMostWarnings = 10;
  const std::vector<std::string> faults = Faults(entries);
  for (size_t i = 0; i < std::min(faults.size(), kMostWarnings); ++i)
    context.Warn("Left out " + faults[i]);
  if (faults.size() > kMostWarnings) {
    context.Warn(
        absl::StrCat("Left out ", faults.size() - kMostWarnings, " more; the report names them"));
  }
}

std::vector<std::vector<int>> Shards(std::span<const Entry> entries, std::span<const int> chosen) {
  std::vector<std::vector<int>> shards;
  double pixels = 0;
  for (const int index : chosen) {
    const Entry& entry = entries[index];
    const double more = static_cast<double>(entry.width) * entry.height * entry.frames;
    const size_t held = shards.empty() ? kMostPerShard : shards.back().size();
    if (held == kMostPerShard || (held > 1 && pixels + more > kPixelsPerShard)) {
      shards.emplace_back();
      pixels = 0;
    }
    shards.back().push_back(index);
    pixels += more;
  }
  return shards;
}

std::vector<int> Spread(std::span<const Entry> entries, int count) {
  std::vector<int> usable;
  for (size_t i = 0; i < entries.size(); ++i) {
    if (entries[i].fault.empty()) usable.push_back(i);
  }
  std::vector<int> chosen(std::min<size_t>(count, usable.size()));
  for (size_t i = 0; i < chosen.size(); ++i) chosen[i] = usable[i * usable.size() / chosen.size()];
  return chosen;
}

absl::StatusOr<Reader> Reader::Open(const Inputs& inputs, const Entry& entry) {
  THAW_ASSIGN_OR_RETURN(auto images, OpenEntry(inputs, entry));
  return Reader(std::move(images));
}

absl::StatusOr<Plane> Reader::Read(int frame) const {
  Plane plane(images_->shape().width, images_->shape().height);
  THAW_RETURN_IF_ERROR(images_->Read(frame, plane.values));
  return plane;
}

std::vector<double> MergeColumns(const MergeRecord& record) {
  const auto dose = [](const DoseSeries& series) { return series.damages ? series.frame_dose : 0; };
  std::vector<double> columns = {1.0 * record.first.frames, dose(record.first),
                                 record.first.earlier_dose};
  if (const auto& second = record.second) {
    columns.insert(columns.end(),
                   {1.0 * second->series.frames, dose(second->series), second->defocus_u_angstrom,
                    second->defocus_v_angstrom, second->defocus_angle_degrees});
  }
  columns.resize(std::size(kMergeLabels));
  return columns;
}

MergeRecord MergeRecordOf(const Entry& entry) {
  const std::vector<double>& columns = entry.merge_columns;
  if (columns.empty()) return {DoseSeries::Of(1, 0, 0)};
  MergeRecord record{DoseSeries::Of(columns[0], columns[1], columns[2])};
  if (columns[3] >= 1) {
    record.second = {record.first.Then(columns[3], columns[4]), columns[5], columns[6], columns[7]};
  }
  return record;
}

}  // namespace thaw::micrographs
