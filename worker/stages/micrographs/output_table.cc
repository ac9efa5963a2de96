#include "worker/stages/micrographs/output_table.h"

#include <algorithm>
#include <array>

#include "absl/strings/str_format.h"
#include "proto/micrographs.pb.h"
#include "worker/io/csv.h"
#include "worker/io/file_kind.h"

namespace thaw::micrographs {
namespace {

// A table as text, to which columns can be added.
struct Cells {
  void Set(size_t row, const std::string& label, std::string value) {
    const size_t column = std::ranges::find(labels, label) - labels.begin();
    if (column == labels.size()) labels.push_back(label);
    rows.resize(std::max(rows.size(), row + 1));
    rows[row].resize(labels.size(), "0");
    rows[row][column] = std::move(value);
  }
  void Set(size_t row, const std::string& label, double value) {
    Set(row, label, absl::StrFormat("%.9g", value));
  }

  void Write(std::string_view block, io::StarWriter& writer) {
    writer.BeginLoop(block, labels);
    for (std::vector<std::string>& row : rows) {
      row.resize(labels.size(), "0");
      writer.AddRow(std::vector<std::string_view>(row.begin(), row.end()));
    }
  }

  std::vector<std::string> labels;
  std::vector<std::vector<std::string>> rows;
};

void SetOwnColumns(const Entry& entry, const std::string& folder, size_t row, Cells& cells) {
  cells.Set(row, "rlnMicrographName", OutputName(folder, entry));
  cells.Set(row, "thawSourceMicrograph", entry.name());
  for (size_t i = 0; i < entry.merge_columns.size(); ++i) {
    cells.Set(row, kMergeLabels[i], entry.merge_columns[i]);
  }
}

std::string Rewritten(const io::MicrographTable& table, std::span<const Entry> entries,
                      const std::string& folder) {
  Cells cells{table.rows().labels};
  std::vector<std::string_view> values;
  for (size_t i = 0; i < entries.size(); ++i) {
    if (!entries[i].fault.empty()) continue;
    io::SplitStarRow(table.rows().rows[i], values);
    cells.rows.emplace_back(values.begin(), values.end());
    SetOwnColumns(entries[i], folder, cells.rows.size() - 1, cells);
  }
  io::StarWriter writer(table.has_optics_table);
  for (const io::StarTable& part : table.star.tables()) {
    if (&part == &table.rows()) {
      cells.Write(part.block, writer);
    } else {
      writer.AddTable(part);
    }
  }
  return std::move(writer).Finish();
}

// The entry's optics group, from 1. What is not known is left for the user to add.
int GroupOf(const Entry& entry, const MicrographOptions& options,
            std::vector<std::array<double, 4>>& known, Cells& groups) {
  const Ctf& ctf = entry.ctf;
  const std::array<double, 4> optics = {
      entry.pixel_angstrom, entry.has_ctf ? ctf.voltage_kv : entry.voltage_kv,
      entry.has_ctf ? ctf.spherical_aberration_mm : options.spherical_aberration_mm(),
      entry.has_ctf ? ctf.amplitude_contrast : options.amplitude_contrast()};
  const size_t row = std::ranges::find(known, optics) - known.begin();
  if (row < known.size()) return row + 1;
  known.push_back(optics);
  groups.Set(row, "rlnOpticsGroupName", absl::StrCat("opticsGroup", row + 1));
  groups.Set(row, "rlnOpticsGroup", row + 1.0);
  groups.Set(row, "rlnMicrographPixelSize", optics[0]);
  if (optics[1] > 0) groups.Set(row, "rlnVoltage", optics[1]);
  if (entry.has_ctf || options.has_spherical_aberration_mm()) {
    groups.Set(row, "rlnSphericalAberration", optics[2]);
  }
  if (entry.has_ctf || options.has_amplitude_contrast()) {
    groups.Set(row, "rlnAmplitudeContrast", optics[3]);
  }
  return row + 1;
}

std::string Composed(std::span<const Entry> entries, const std::string& folder,
                     const MicrographOptions& options) {
  const bool with_ctf = std::ranges::all_of(
      entries, [](const Entry& entry) { return entry.has_ctf || !entry.fault.empty(); });
  std::vector<std::array<double, 4>> known;
  Cells groups, cells;
  for (const Entry& entry : entries) {
    if (!entry.fault.empty()) continue;
    const size_t row = cells.rows.size();
    SetOwnColumns(entry, folder, row, cells);
    cells.Set(row, "rlnOpticsGroup", GroupOf(entry, options, known, groups));
    if (!with_ctf) continue;
    cells.Set(row, "rlnDefocusU", entry.ctf.defocus_u_angstrom);
    cells.Set(row, "rlnDefocusV", entry.ctf.defocus_v_angstrom);
    cells.Set(row, "rlnDefocusAngle", entry.ctf.defocus_angle_degrees);
    cells.Set(row, "rlnPhaseShift", entry.ctf.phase_shift_degrees);
  }
  io::StarWriter writer;
  groups.Write("optics", writer);
  cells.Write("micrographs", writer);
  return std::move(writer).Finish();
}

}  // namespace

bool IsTable(const io::FileHandle& file) {
  using enum io::FileKind;
  const io::FileKind kind = io::KindOf(file).value_or(kMrc);
  const bool named_as_image = file->name().ends_with(".mrc") || file->name().ends_with(".tif");
  return !named_as_image && (kind == kText || kind == kNumpy || kind == kCryosparc);
}

absl::StatusOr<io::MicrographTable> ReadTable(const std::string& file,
                                              const MicrographOptions& options,
                                              const Inputs& inputs) {
  io::SuppliedOptics optics;
  if (options.has_pixel_angstrom()) optics.pixel_angstrom = options.pixel_angstrom();
  if (options.has_voltage_kv()) optics.voltage_kv = options.voltage_kv();
  if (options.has_spherical_aberration_mm()) {
    optics.spherical_aberration_mm = options.spherical_aberration_mm();
  }
  if (options.has_amplitude_contrast()) optics.amplitude_contrast = options.amplitude_contrast();
  THAW_ASSIGN_OR_RETURN(const io::FileHandle handle, inputs.Open(file));
  return io::ReadMicrographTable(handle, optics);
}

absl::StatusOr<std::string> EncodeStar(std::span<const Entry> entries, const std::string& folder,
                                       const MicrographOptions& options, const Inputs& inputs) {
  const bool supplied = options.has_pixel_angstrom() || options.has_voltage_kv() ||
                        options.has_spherical_aberration_mm() || options.has_amplitude_contrast();
  if (options.micrographs_size() == 1 && !entries[0].reference.empty() && !supplied) {
    THAW_ASSIGN_OR_RETURN(const io::MicrographTable table,
                          ReadTable(entries[0].file, options, inputs));
    const auto gained_ctf = [&](const Entry& entry) {
      return entry.has_ctf && !table.micrographs[0].ctf;
    };
    if (!table.lists_movies && table.rows().rows.size() == entries.size() &&
        table.micrographs[0].picks.empty() && std::ranges::none_of(entries, gained_ctf)) {
      return Rewritten(table, entries, folder);
    }
  }
  return Composed(entries, folder, options);
}

std::string CsvName(const std::string& name) {
  // Unlike CsvText's apostrophe, this prefix leaves it the name of the same file.
  return io::CsvText(name.find_first_of("=+-@\t\r") == 0 ? "./" + name : name);
}

void ReportFaults(std::span<const Entry> entries, report::Section& section) {
  report::Table table{"These are in none of the outputs.", {"Left out"}};
  for (const std::string& fault : Faults(entries)) table.rows.push_back({fault});
  if (!table.rows.empty()) section.blocks.emplace_back(std::move(table));
}

}  // namespace thaw::micrographs
