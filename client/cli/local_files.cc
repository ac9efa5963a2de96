#include "client/cli/local_files.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <filesystem>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "proto/disk.h"
#include "proto/flags.h"
#include "proto/status_macros.h"

namespace thaw::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::array kImageSuffixes = {".mrc", ".mrcs", ".map", ".st", ".tif", ".tiff"};

bool HasImageSuffix(const fs::path& path) {
  return std::ranges::count(kImageSuffixes, absl::AsciiStrToLower(path.extension().string())) > 0;
}

absl::StatusOr<api::InputFile> Describe(const std::string& name, const std::string& reference,
                                        const fs::path& path) {
  const auto refuse = [&](const char* cause) {
    return absl::InvalidArgumentError(absl::StrCat(path.string(), ": ", cause));
  };
  struct stat info = {};
  if (stat(path.c_str(), &info) != 0) {
    if (errno != ENOENT) return refuse(std::strerror(errno));
    return refuse(IsPresent(path) ? "it is a link to a file that does not exist" : "no such file");
  }
  if (S_ISDIR(info.st_mode)) return refuse("it is a folder, not a file");
  if (!S_ISREG(info.st_mode)) return refuse("it is a pipe or a device; save it as a file first");
  if (access(path.c_str(), R_OK) != 0) return refuse(std::strerror(errno));

  api::InputFile file;
  file.set_name(name);
  file.set_reference(reference);
  file.set_size(info.st_size);
  std::error_code error;
  file.mutable_in_place()->set_path(fs::canonical(path, error));
  if (error) return refuse(error.message().c_str());
  file.mutable_in_place()->set_modified_ns(Nanoseconds(info.st_mtim));
  file.mutable_in_place()->set_changed_ns(Nanoseconds(info.st_ctim));
  return file;
}

// If the table is a link, the folders above the link come before those above its target.
std::vector<fs::path> FoldersToSearch(const fs::path& table) {
  std::vector<fs::path> folders;
  const auto add = [&](const fs::path& folder) {
    if (folder.empty() || std::ranges::count(folders, folder) > 0) return false;
    folders.push_back(folder);
    return true;
  };
  std::error_code ignored;
  const fs::path typed = fs::absolute(table, ignored);
  for (fs::path folder :
       {fs::canonical(typed.parent_path(), ignored), fs::canonical(typed, ignored).parent_path()}) {
    while (add(folder)) folder = folder.parent_path();
  }
  add(fs::current_path(ignored));
  return folders;
}

absl::StatusOr<api::InputFile> FindReferenced(const std::string& table, const std::string& name,
                                              const std::vector<fs::path>& folders,
                                              bool images_only) {
  std::string tried;
  for (const fs::path& folder : folders) {
    const fs::path path = folder / name;
    if (!IsPresent(path)) {
      absl::StrAppend(&tried, "\n  ", path.string());
      if (fs::path(name).is_absolute()) break;
      continue;
    }
    THAW_ASSIGN_OR_RETURN(api::InputFile file, Describe(table, name, path));
    if (!images_only || HasImageSuffix(file.in_place().path())) return file;
    return absl::InvalidArgumentError(
        absl::StrCat(file.in_place().path(), " is not uploaded, since its name ends in none of ",
                     absl::StrJoin(kImageSuffixes, " ")));
  }
  return absl::InvalidArgumentError(absl::StrCat("cannot find ", name, ". Tried:", tried));
}

}  // namespace

absl::StatusOr<api::InputList> FindNamedFiles(const google::protobuf::Message& options) {
  api::InputList found;
  for (const NamedFile& file : FilesNamedIn(options)) {
    THAW_ASSIGN_OR_RETURN(*found.add_files(), Describe(file.name, "", file.name));
    const fs::path folder = fs::path(found.files().rbegin()->in_place().path()).parent_path();
    for (const std::string& name : file.beside) {
      if (!IsPresent(folder / name)) continue;
      THAW_ASSIGN_OR_RETURN(*found.add_files(), Describe(file.name, name, folder / name));
    }
  }
  return found;
}

absl::StatusOr<api::InputList> FindReferencedFiles(const api::MissingFiles& missing,
                                                   bool images_only) {
  const std::vector<fs::path> folders = FoldersToSearch(missing.table());
  api::InputList found;
  for (const api::MissingFiles::Reference& reference : missing.references()) {
    auto file = FindReferenced(missing.table(), reference.name(), folders, images_only);
    if (!file.ok()) {
      return absl::InvalidArgumentError(
          absl::StrCat(missing.table(), ": ", reference.where(), ": ", file.status().message()));
    }
    *found.add_files() = *std::move(file);
  }
  return found;
}

}  // namespace thaw::cli
