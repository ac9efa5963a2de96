#include "server/access/granted_files.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "proto/disk.h"
#include "proto/references.h"
#include "proto/status_macros.h"

namespace thaw::server {
namespace {

namespace fs = std::filesystem;

std::optional<api::InputFile> Look(const api::Account& owner, const fs::path& path) {
  std::error_code error;
  // Dots go first, or "/other/folder/../../root/file" would tell whether that folder exists.
  const fs::path real = fs::canonical(path.lexically_normal(), error);
  struct stat info = {};
  if (!path.is_absolute() || error || !IsGranted(owner, real) || lstat(real.c_str(), &info) != 0 ||
      !S_ISREG(info.st_mode)) {
    return std::nullopt;
  }
  return InPlaceFile(real, info);
}

absl::Status NotThere(const api::Account& owner, const api::InputFile& file,
                      const std::string& path) {
  const std::string roots = owner.roots().empty() ? "none" : absl::StrJoin(owner.roots(), ", ");
  return absl::InvalidArgumentError(absl::StrCat(file.name(), ": the server has no file ", path,
                                                 " in the folders granted to ", owner.name(),
                                                 ", which are: ", roots));
}

}  // namespace

bool IsGranted(const api::Account& owner, const std::string& path) {
  return std::ranges::any_of(owner.roots(),
                             [&](const std::string& root) { return IsWithin(path, root); });
}

absl::StatusOr<api::InputList> LocateInputs(const api::Account& owner, const InputFiles& files) {
  api::InputList located;
  for (const api::InputFile& file : files) {
    const api::InputFile::OnServer& wanted = file.on_server();
    if (wanted.has_job() || (!file.has_on_server() && !file.has_in_place())) {
      located.add_files()->CopyFrom(file);
      located.mutable_files()->rbegin()->clear_in_place();
      continue;
    }
    const fs::path path = file.has_on_server() ? wanted.path() : file.in_place().path();
    std::optional<api::InputFile> found = Look(owner, path);
    if (!found && !wanted.inside().empty()) found = Look(owner, path / wanted.inside());
    if (!found) return NotThere(owner, file, path);
    found->set_name(file.name());
    found->set_reference(file.reference());
    if (file.has_on_server()) found->mutable_on_server()->set_path(path);
    *located.add_files() = *found;
    for (const std::string& name : wanted.beside()) {
      auto companion = Look(owner, fs::path(found->in_place().path()).parent_path() / name);
      if (!companion) continue;
      companion->set_name(file.name());
      companion->set_reference(name);
      *located.add_files() = *std::move(companion);
    }
  }
  return located;
}

absl::StatusOr<api::InputList> LocateReferences(const api::Account& owner,
                                                const api::InputFile& table,
                                                api::MissingFiles& missing) {
  const std::string& root = missing.origin().search_root();
  const bool root_is_here = root.starts_with(kServerPrefix);
  const bool table_is_here = table.has_on_server() && !table.on_server().has_job();
  if (!root_is_here && !table_is_here) return api::InputList();

  api::MissingFiles leftovers;
  ReferenceSearch search = {.find = [&](const fs::path& path) { return Look(owner, path); }};
  if (root_is_here) search.root = root.substr(kServerPrefix.size());
  if (table_is_here) {
    AddAncestors(fs::path(table.on_server().path()).parent_path(), search.folders);
    AddAncestors(fs::path(table.in_place().path()).parent_path(), search.folders);
  }
  if (!table_is_here || !(root_is_here || root.empty())) search.leftovers = &leftovers;
  absl::StatusOr<api::InputList> found = FindReferences(missing, search);
  missing.mutable_references()->Swap(leftovers.mutable_references());
  if (found.ok()) return found;
  return absl::InvalidArgumentError(absl::StrCat(
      found.status().message(), "\nThe server reads only in ", absl::StrJoin(owner.roots(), ", ")));
}

}  // namespace thaw::server
