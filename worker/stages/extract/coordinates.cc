#include "worker/stages/extract/coordinates.h"

#include <algorithm>
#include <cmath>
#include <filesystem>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "proto/refine.pb.h"
#include "worker/io/file_kind.h"
#include "worker/io/number_table.h"
#include "worker/io/text.h"
#include "worker/stages/micrographs/names.h"
#include "worker/stages/micrographs/output_table.h"

namespace thaw::extract {
namespace {

class Collector {
 public:
  Collector(const ExtractOptions& options, std::span<const micrographs::Entry> entries,
            TaskContext& context)
      : options_(options),
        entries_(entries),
        names_(entries),
        context_(context),
        picks_(entries.size()) {}

  absl::Status Read(const std::string& file) {
    THAW_ASSIGN_OR_RETURN(const io::FileHandle handle, context_.inputs().Open(file));
    THAW_ASSIGN_OR_RETURN(const io::FileKind kind, io::KindOf(handle));
    if (kind != io::FileKind::kText) return ReadTable(file);
    THAW_ASSIGN_OR_RETURN(std::string text, io::ReadText(handle));
    absl::AsciiStrToLower(&text);
    if (absl::StrContains(text, "_rlnmicrographname")) return ReadTable(file);
    const bool is_star = absl::StrContains(text, "_rln") || absl::EndsWithIgnoreCase(file, ".star");
    return is_star ? ReadOwnFile(file, handle) : ReadCsv(handle);
  }

  absl::StatusOr<std::vector<std::vector<io::Pick>>> Finish() && {
    const std::string& file = options_.coordinates(0);
    if (4 * outside_ > inside_ + outside_) {
      return io::BadInput(file, outside_, " of ", inside_ + outside_,
                          " picks lie outside their micrographs; x and y must be in their pixels");
    }
    if (inside_ == 0) {
      return io::BadInput(file, "has no picks for these micrographs, such as ", entries_[0].name());
    }
    if (outside_ > 0) {
      context_.Warn(
          absl::StrCat("Left out ", outside_, " picks that lie outside their micrographs"));
    }
    if (unmatched_ > 0) {
      context_.Warn(absl::StrCat("Left out ", unmatched_, " picks that name other micrographs"));
    }
    return std::move(picks_);
  }

 private:
  absl::Status Add(const std::string& name, const std::string& where,
                   std::span<const io::Pick> picks) {
    THAW_ASSIGN_OR_RETURN(const std::optional<int> index, names_.Find(name, where));
    if (!index) unmatched_ += picks.size();
    if (!index || !entries_[*index].fault.empty()) return absl::OkStatus();
    for (const io::Pick& pick : picks) {
      const double x = std::round(pick.x), y = std::round(pick.y);
      const bool inside =
          std::min(x, y) >= 0 && x < entries_[*index].width && y < entries_[*index].height;
      ++(inside ? inside_ : outside_);
      if (inside) picks_[*index].push_back({x + 0.0, y + 0.0});
    }
    return absl::OkStatus();
  }

  absl::Status ReadTable(const std::string& file) {
    THAW_ASSIGN_OR_RETURN(const io::MicrographTable table,
                          micrographs::ReadTable(file, options_.input(), context_.inputs()));
    std::vector<Reference> lists;
    for (const io::Micrograph& row : table.micrographs) {
      if (row.picks_file.empty()) continue;
      lists.push_back({row.picks_file, absl::StrCat("row ", row.first_row + 1)});
    }
    THAW_RETURN_IF_ERROR(context_.RequireReferenced(file, lists));
    for (const io::Micrograph& row : table.micrographs) {
      std::vector<io::Pick> picks = row.picks;
      if (!row.picks_file.empty()) {
        THAW_ASSIGN_OR_RETURN(const io::FileHandle list,
                              context_.inputs().OpenReferenced(file, row.picks_file));
        THAW_ASSIGN_OR_RETURN(picks, io::ReadPicks(list));
      }
      THAW_RETURN_IF_ERROR(Add(row.name, table.star.Locate(table.rows(), row.first_row), picks));
    }
    return absl::OkStatus();
  }

  // One micrograph's, named as NAME.star or NAME_autopick.star.
  absl::Status ReadOwnFile(const std::string& file, const io::FileHandle& handle) {
    THAW_ASSIGN_OR_RETURN(const std::vector<io::Pick> picks, io::ReadPicks(handle));
    const std::string stem = std::filesystem::path(file).stem();
    THAW_ASSIGN_OR_RETURN(const std::optional<int> whole, names_.Find(stem, file));
    const size_t suffix = stem.rfind('_');
    const bool has_suffix = suffix != std::string::npos && absl::ascii_isalpha(stem[suffix + 1]);
    return Add(whole || !has_suffix ? stem : stem.substr(0, suffix), file, picks);
  }

  absl::Status ReadCsv(const io::FileHandle& handle) {
    THAW_ASSIGN_OR_RETURN(const std::vector<io::NamedRow> rows,
                          io::ReadNamedRows(handle, "micrograph", {"x", "y"}));
    for (const io::NamedRow& row : rows) {
      const io::Pick pick{row.numbers[0], row.numbers[1]};
      THAW_RETURN_IF_ERROR(
          Add(row.name, absl::StrCat(handle->name(), ": line ", row.line), {&pick, 1}));
    }
    return absl::OkStatus();
  }

  const ExtractOptions& options_;
  std::span<const micrographs::Entry> entries_;
  micrographs::Names names_;
  TaskContext& context_;
  std::vector<std::vector<io::Pick>> picks_;
  int64_t inside_ = 0, outside_ = 0, unmatched_ = 0;
};

}  // namespace

absl::StatusOr<std::vector<std::vector<io::Pick>>> ReadCoordinates(
    const ExtractOptions& options, std::span<const micrographs::Entry> entries,
    TaskContext& context) {
  Collector collector(options, entries, context);
  for (const std::string& file : options.coordinates()) THAW_RETURN_IF_ERROR(collector.Read(file));
  return std::move(collector).Finish();
}

}  // namespace thaw::extract
