#include "proto/references.h"

#include <algorithm>
#include <map>

#include "absl/strings/str_cat.h"
#include "proto/disk.h"
#include "proto/status_macros.h"

namespace thaw {
namespace {

namespace fs = std::filesystem;

// The longest first.
std::vector<fs::path> PlacesUnderRoot(const fs::path& root, const fs::path& name) {
  std::vector<fs::path> places;
  const fs::path relative = name.lexically_normal().relative_path();
  fs::path tail;
  for (auto part = relative.end(); !root.empty() && part != relative.begin();) {
    --part;
    tail = tail.empty() ? *part : *part / tail;
    places.insert(places.begin(), root / tail);
  }
  return places;
}

class Finder {
 public:
  explicit Finder(const ReferenceSearch& search) : search_(search) {}

  // kNotFound lists the places tried.
  absl::StatusOr<api::InputFile> Find(const fs::path& name) {
    std::vector<fs::path> places = PlacesUnderRoot(search_.root, name);
    const size_t under_root = places.size();
    if (name.is_absolute()) {
      places.push_back(name);
    } else {
      for (const fs::path& folder : search_.folders) places.push_back(folder / name);
    }
    std::string tried;
    for (size_t i = 0; i < places.size(); ++i) {
      THAW_ASSIGN_OR_RETURN(std::optional<api::InputFile> file, search_.find(places[i]));
      if (file && i < under_root) THAW_RETURN_IF_ERROR(Take(places[i], name.lexically_normal()));
      if (file) return *std::move(file);
      absl::StrAppend(&tried, "\n  ", places[i].string());
    }
    return absl::NotFoundError(absl::StrCat("cannot find ", name.string(), ". Tried:", tried));
  }

 private:
  absl::Status Take(const fs::path& place, const fs::path& name) {
    const fs::path& first = taken_.emplace(place, name).first->second;
    if (first == name) return absl::OkStatus();
    return absl::InvalidArgumentError(absl::StrCat("both ", first.string(), " and ", name.string(),
                                                   " would be read from ", place.string()));
  }

  const ReferenceSearch& search_;
  std::map<fs::path, fs::path> taken_;
};

}  // namespace

api::InputFile InPlaceFile(const fs::path& real_path, const struct stat& info) {
  api::InputFile file;
  file.set_size(info.st_size);
  file.mutable_in_place()->set_path(real_path);
  file.mutable_in_place()->set_modified_ns(Nanoseconds(info.st_mtim));
  file.mutable_in_place()->set_changed_ns(Nanoseconds(info.st_ctim));
  return file;
}

void AddAncestors(fs::path folder, std::vector<fs::path>& folders) {
  for (; std::ranges::count(folders, folder) == 0; folder = folder.parent_path()) {
    folders.push_back(folder);
  }
}

absl::StatusOr<api::InputList> FindReferences(const api::MissingFiles& missing,
                                              const ReferenceSearch& search) {
  Finder finder(search);
  api::InputList found;
  for (const api::MissingFiles::Reference& reference : missing.references()) {
    absl::StatusOr<api::InputFile> file = finder.Find(reference.name());
    if (absl::IsNotFound(file.status()) && search.leftovers != nullptr) {
      *search.leftovers->add_references() = reference;
      continue;
    }
    if (absl::IsNotFound(file.status()) && reference.dispensable()) file.emplace().set_absent(true);
    if (!file.ok()) {
      return absl::InvalidArgumentError(
          absl::StrCat(missing.table(), ": ", reference.where(), ": ", file.status().message()));
    }
    file->set_name(missing.table());
    file->set_reference(reference.name());
    *found.add_files() = *std::move(file);
  }
  return found;
}

}  // namespace thaw
