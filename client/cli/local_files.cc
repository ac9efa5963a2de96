#include "client/cli/local_files.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <filesystem>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "proto/disk.h"
#include "proto/flags.h"
#include "proto/references.h"
#include "proto/status_macros.h"

namespace thaw::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::array kImageSuffixes = {".mrc", ".mrcs", ".map", ".st", ".tif", ".tiff"};

bool HasImageSuffix(const fs::path& path) {
  fs::path name = absl::AsciiStrToLower(path.filename().string());
  if (name.extension() == ".gz") name = name.stem();
  return std::ranges::count(kImageSuffixes, name.extension()) > 0;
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

  std::error_code error;
  api::InputFile file = InPlaceFile(fs::canonical(path, error), info);
  if (error) return refuse(error.message().c_str());
  file.set_name(name);
  file.set_reference(reference);
  return file;
}

absl::StatusOr<api::InputFile> DescribeOnServer(const NamedFile& named) {
  api::InputFile file;
  file.set_name(named.name);
  api::InputFile::OnServer& wanted = *file.mutable_on_server();
  if (named.name.starts_with(kServerPrefix)) {
    wanted.set_path(named.name.substr(kServerPrefix.size()));
    if (!wanted.path().starts_with('/')) {
      return absl::InvalidArgumentError(named.name + ": give the full path, as in server:/data/a");
    }
  } else if (named.name.starts_with(kStepPrefix)) {
    wanted.set_path(named.name.substr(kStepPrefix.size()));
  } else {
    const std::pair<std::string, std::string> parts =
        absl::StrSplit(named.name.substr(kJobPrefix.size()), absl::MaxSplits('/', 1));
    int64_t job = 0;
    if (!absl::SimpleAtoi(parts.first, &job)) {
      return absl::InvalidArgumentError(named.name + ": name a result as in job:12/poses.star");
    }
    wanted.set_job(job);
    wanted.set_path(parts.second);
  }
  wanted.set_inside(named.inside);
  wanted.mutable_beside()->Assign(named.beside.begin(), named.beside.end());
  return file;
}

// If the table is a link, the folders above the link come before those above its target.
std::vector<fs::path> FoldersToSearch(const std::string& table, const fs::path& working_folder) {
  std::vector<fs::path> folders;
  std::error_code ignored;
  const fs::path typed = working_folder / table;
  if (const fs::path real = fs::canonical(typed, ignored); fs::is_directory(real, ignored)) {
    AddAncestors(real, folders);
  } else if (!real.empty()) {
    AddAncestors(fs::canonical(typed.parent_path(), ignored), folders);
    AddAncestors(real.parent_path(), folders);
  }
  if (std::ranges::count(folders, working_folder) == 0) folders.push_back(working_folder);
  return folders;
}

}  // namespace

absl::StatusOr<api::InputList> FindNamedFiles(const google::protobuf::Message& options, bool remote,
                                              bool is_step) {
  api::InputList found;
  for (const NamedFile& file : FilesNamedIn(options)) {
    const bool is_of_step = file.name.starts_with(kStepPrefix);
    if (is_of_step ? is_step : IsOnServer(file.name) && remote) {
      THAW_ASSIGN_OR_RETURN(*found.add_files(), DescribeOnServer(file));
      continue;
    }
    fs::path path = file.name;
    if (IsOnServer(file.name) && !IsPresent(path)) {
      return absl::InvalidArgumentError(file.name + (is_of_step
                                                         ? ": only a pipeline has steps"
                                                         : ": a file on a server needs --profile"));
    }
    std::error_code ignored;
    if (!file.inside.empty() && fs::is_directory(path, ignored)) path /= file.inside;
    THAW_ASSIGN_OR_RETURN(*found.add_files(), Describe(file.name, "", path));
    const fs::path folder = fs::path(found.files().rbegin()->in_place().path()).parent_path();
    for (const std::string& name : file.beside) {
      if (!IsPresent(folder / name)) continue;
      THAW_ASSIGN_OR_RETURN(*found.add_files(), Describe(file.name, name, folder / name));
    }
  }
  return found;
}

absl::Status NameFilesInFolders(google::protobuf::Message& options) {
  for (const Flag& flag : FlagsOf(options)) {
    std::vector<std::string> names = flag.Values();
    if (!flag.info().has_inside() || names.empty()) continue;
    for (std::string& name : names) {
      std::error_code ignored;
      if (fs::is_directory(name, ignored)) name = fs::path(name) / flag.info().inside();
    }
    THAW_RETURN_IF_ERROR(flag.Set(names));
  }
  return absl::OkStatus();
}

absl::StatusOr<api::Origin> FindOrigin(const google::protobuf::Message& options, bool remote) {
  api::Origin origin;
  std::error_code error;
  origin.set_working_folder(fs::current_path(error));
  const auto copy = CopyOf(options);
  for (const Flag& flag : FlagsOf(*copy)) {
    if (!flag.info().search_root() || flag.Values().empty()) continue;
    const std::string root = flag.Values().front();
    if (remote && root.starts_with(kServerPrefix)) {
      origin.set_search_root(root);
    } else if (fs::is_directory(root, error)) {
      origin.set_search_root(fs::canonical(root, error));
    } else {
      return absl::InvalidArgumentError(
          absl::StrCat(flag.Spelling(), " ", root, ": no such folder"));
    }
  }
  return origin;
}

absl::StatusOr<api::InputList> FindReferencedFiles(const api::MissingFiles& missing,
                                                   bool images_only) {
  const api::Origin& origin = missing.origin();
  ReferenceSearch search = {.folders = FoldersToSearch(missing.table(), origin.working_folder())};
  if (!IsOnServer(origin.search_root())) search.root = origin.search_root();
  search.find = [&](const fs::path& path) -> absl::StatusOr<std::optional<api::InputFile>> {
    if (!IsPresent(path)) return std::nullopt;
    THAW_ASSIGN_OR_RETURN(api::InputFile file, Describe("", "", path));
    if (!images_only || HasImageSuffix(file.in_place().path())) return file;
    return absl::InvalidArgumentError(
        absl::StrCat(file.in_place().path(), " is not uploaded, since its name ends in none of ",
                     absl::StrJoin(kImageSuffixes, " "), ", with or without .gz"));
  };
  return FindReferences(missing, search);
}

}  // namespace thaw::cli
