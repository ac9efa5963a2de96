#pragma once

// Where a file that a table names may lie. The client follows this rule on its own disk, and the
// server under granted roots and among a job's results.

#include <sys/stat.h>

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/patterns.h"
#include "proto/service.pb.h"

namespace thaw {

// As yet without a name.
api::InputFile InPlaceFile(const std::filesystem::path& real_path, const struct stat& info);

// Appends `folder` and each folder above it, unless they are there already.
void AddAncestors(std::filesystem::path folder, std::vector<std::filesystem::path>& folders);

struct ReferenceSearch {
  // If not empty, it comes first: ROOT/name, and then the name less each of its leading folders.
  std::filesystem::path root;
  std::vector<std::filesystem::path> folders;
  // Gives nothing if there is no such file.
  std::function<absl::StatusOr<std::optional<api::InputFile>>(const std::filesystem::path&)> find;
  // If set, it takes the references that are not found, which then are no error.
  api::MissingFiles* leftovers = nullptr;
};

// One file for each reference, with its name and reference set; a dispensable one may be absent.
// kInvalidArgument lists the places tried, or says which two names led to one file under the root.
absl::StatusOr<api::InputList> FindReferences(const api::MissingFiles& missing,
                                              const ReferenceSearch& search);

}  // namespace thaw
