#include "worker/stages/micrographs/names.h"

#include <filesystem>

#include "worker/io/text.h"

namespace thaw::micrographs {
namespace {

constexpr int kAmbiguous = -1;

}  // namespace

Names::Names(std::span<const Entry> entries) {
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

absl::StatusOr<std::optional<int>> Names::Find(const std::string& name,
                                               const std::string& where) const {
  std::optional<int> index = Look(name);
  if (index != kAmbiguous) return index;
  return io::BadInput(where, "several micrographs are called ", io::Quoted(name));
}

std::optional<int> Names::Look(const std::string& name) const {
  const std::filesystem::path path = name;
  if (const auto it = by_path_.find(path.lexically_normal()); it != by_path_.end())
    return it->second;
  if (const auto it = by_file_.find(path.filename()); it != by_file_.end()) return it->second;
  // What thaw subtract makes of any image is an MRC file.
  if (const auto it = by_file_.find(path.stem()); it != by_file_.end() && name.ends_with(".mrc"))
    return it->second;
  const std::optional<double> number = io::ParseNumber(name);
  if (!number) return std::nullopt;
  if (!by_numeric_stem_.empty()) {
    const auto it = by_numeric_stem_.find(*number);
    return it == by_numeric_stem_.end() ? std::nullopt : std::optional(it->second);
  }
  const auto it = by_number_.find(absl::StrCat(*number));
  return it == by_number_.end() ? std::nullopt : std::optional(it->second);
}

}  // namespace thaw::micrographs
