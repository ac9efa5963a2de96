#pragma once

// Finds the micrograph that a user's list means: by path, by file name with or without its suffix,
// or by its number from 1.

#include <map>
#include <optional>
#include <span>
#include <string>

#include "worker/stages/micrographs/intake.h"

namespace thaw::micrographs {

class Names {
 public:
  explicit Names(std::span<const Entry> entries);

  // The entry's index, if any. A name that fits several is a fault of the list at `where`.
  absl::StatusOr<std::optional<int>> Find(const std::string& name, const std::string& where) const;

 private:
  std::optional<int> Look(const std::string& name) const;

  std::map<std::string, int> by_path_, by_file_, by_number_;
  std::map<double, int> by_numeric_stem_;
};

}  // namespace thaw::micrographs
