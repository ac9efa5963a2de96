#include "worker/stages/subtraction/job/vesicle_table.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "worker/io/number_table.h"
#include "worker/io/text.h"
#include "worker/stages/micrographs/names.h"
#include "worker/stages/micrographs/output_table.h"
#include "worker/stages/subtraction/shape.h"

namespace thaw::subtraction {
namespace {

constexpr double kLargestRadiusAngstrom = 5000;
constexpr size_t kMostPerMicrograph = 5000;
constexpr size_t kHeaderBytes = 1000;

// With their outlines, if those are wanted and the file has them.
absl::StatusOr<std::vector<io::NamedRow>> ReadRows(const io::FileHandle& file, bool with_outlines) {
  std::vector<std::string> labels = {"x", "y", "radius"};
  THAW_ASSIGN_OR_RETURN(const std::string text, io::ReadText(file));
  const std::string start = absl::AsciiStrToLower(text.substr(0, kHeaderBytes));
  const auto has = [&](int n) {
    return absl::StrContains(start, absl::StrCat("a", n)) &&
           absl::StrContains(start, absl::StrCat("b", n));
  };
  if (with_outlines && has(2) && has(3) && has(4)) {
    for (int n = 2; n <= kMaxOrder; ++n) {
      labels.insert(labels.end(), {absl::StrCat("a", n), absl::StrCat("b", n)});
    }
  }
  return io::ReadNamedRows(file, "micrograph", labels);
}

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
                                            std::span<const micrographs::Entry> entries,
                                            bool with_outlines) {
  THAW_ASSIGN_OR_RETURN(const std::vector<io::NamedRow> rows, ReadRows(file, with_outlines));
  const micrographs::Names names(entries);
  VesicleList list{std::vector<std::vector<Vesicle>>(entries.size())};
  for (const io::NamedRow& row : rows) {
    const std::string where = absl::StrCat(file->name(), ": line ", row.line);
    THAW_ASSIGN_OR_RETURN(const std::optional<int> index, names.Find(row.name, where));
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
    std::transform(row.numbers.begin() + 3, row.numbers.end(), circles.back().bulges.begin(),
                   [&](double pixels) { return pixels * pixel; });
  }
  if (list.unmatched == std::ssize(rows)) {
    return io::BadInput(file->name(), "names none of the micrographs, such as ", entries[0].name());
  }
  return list;
}

}  // namespace thaw::subtraction
