#include "worker/stages/subtraction/job/vesicle_table.h"

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <map>

#include "absl/strings/str_format.h"
#include "worker/io/number_table.h"
#include "worker/io/text.h"
#include "worker/stages/micrographs/output_table.h"
#include "worker/stages/subtraction/shape.h"

namespace thaw::subtraction {
namespace {

constexpr double kLargestRadiusAngstrom = 5000;
constexpr size_t kMostPerMicrograph = 5000;
constexpr int kAmbiguous = -1;

class Names {
 public:
  explicit Names(std::span<const micrographs::Entry> entries) {
    for (int i = 0; i < std::ssize(entries); ++i) {
      const std::filesystem::path path = entries[i].name();
      by_path_[path.lexically_normal()] = i;
      by_number_[absl::StrCat(i + 1)] = i;
      for (const std::string name : {path.filename(), path.stem()}) {
        const auto [known, fresh] = by_file_.emplace(name, i);
        if (known->second != i) known->second = kAmbiguous;
      }
      // A spreadsheet turns the name 007 into the number 7.
      if (const auto number = io::ParseNumber(path.stem().string())) by_numeric_stem_[*number] = i;
    }
  }

  std::optional<int> Find(const std::string& name) const {
    const std::filesystem::path path = name;
    if (const auto it = by_path_.find(path.lexically_normal()); it != by_path_.end())
      return it->second;
    if (const auto it = by_file_.find(path.filename()); it != by_file_.end()) return it->second;
    const std::optional<double> number = io::ParseNumber(name);
    if (!number) return std::nullopt;
    if (!by_numeric_stem_.empty()) {
      const auto it = by_numeric_stem_.find(*number);
      return it == by_numeric_stem_.end() ? std::nullopt : std::optional(it->second);
    }
    const auto it = by_number_.find(absl::StrCat(*number));
    return it == by_number_.end() ? std::nullopt : std::optional(it->second);
  }

 private:
  std::map<std::string, int> by_path_, by_file_, by_number_;
  std::map<double, int> by_numeric_stem_;
};

}  // namespace

std::string EncodeVesicles(std::span<const micrographs::Entry> entries,
                           std::span<const Outcome> outcomes) {
  std::string csv = "micrograph,x,y,radius,distortion,contrast,snr,residual,visible,status";
  for (int n = 2; n <= kMaxOrder; ++n) absl::StrAppend(&csv, ",a", n, ",b", n);
  for (const Outcome& outcome : outcomes) {
    const micrographs::Entry& entry = entries[outcome.index];
    const double pixel = entry.pixel_angstrom;
    for (const auto& [vesicle, contrast, standing] : outcome.vesicles) {
      absl::StrAppendFormat(&csv, "\n%s,%.2f,%.2f,%.2f,%.4f,%.4g,%.1f,%.4f,%.2f,%s",
                            micrographs::CsvName(entry.name()), vesicle.x / pixel,
                            vesicle.y / pixel, vesicle.radius / pixel, Distortion(vesicle),
                            contrast, vesicle.score, vesicle.residual, vesicle.visible,
                            kStandingNames[static_cast<int>(standing)]);
      for (const float bulge : vesicle.bulges) {
        absl::StrAppend(&csv, ",", std::round(100 * bulge / pixel) / 100 + 0.0);
      }
    }
  }
  return csv + "\n";
}

absl::StatusOr<VesicleList> ReadVesicleList(const io::FileHandle& file,
                                            std::span<const micrographs::Entry> entries) {
  THAW_ASSIGN_OR_RETURN(const std::vector<io::NamedRow> rows,
                        io::ReadNamedRows(file, "micrograph", {"x", "y", "radius"}));
  const Names names(entries);
  VesicleList list{std::vector<std::vector<Vesicle>>(entries.size())};
  for (const io::NamedRow& row : rows) {
    const std::string where = absl::StrCat(file->name(), ": line ", row.line);
    const std::optional<int> index = names.Find(row.name);
    if (index == kAmbiguous)
      return io::BadInput(where, "several micrographs are called ", io::Quoted(row.name));
    if (!index) ++list.unmatched;
    if (!index || !entries[*index].fault.empty()) continue;
    const micrographs::Entry& entry = entries[*index];
    const double x = row.numbers[0], y = row.numbers[1], radius = row.numbers[2];
    const double pixel = entry.pixel_angstrom;
    if (radius * pixel < kSmallestRadiusAngstrom || radius * pixel > kLargestRadiusAngstrom) {
      return io::BadInput(where, "a radius of ", radius, " pixels is ", radius * pixel,
                          " A; it must be from 30 to 5000 A");
    }
    if (std::min(x, y) < -radius || x > entry.width + radius || y > entry.height + radius) {
      return io::BadInput(where, "the vesicle lies outside its micrograph; x and y are in pixels");
    }
    std::vector<Vesicle>& circles = list.by_entry[*index];
    if (circles.size() == kMostPerMicrograph) {
      return io::BadInput(where, "a micrograph may have at most 5000 vesicles");
    }
    circles.push_back({.x = static_cast<float>(x * pixel),
                       .y = static_cast<float>(y * pixel),
                       .radius = static_cast<float>(radius * pixel)});
  }
  if (list.unmatched == std::ssize(rows)) {
    return io::BadInput(file->name(), "names none of the micrographs, such as ", entries[0].name());
  }
  return list;
}

}  // namespace thaw::subtraction
