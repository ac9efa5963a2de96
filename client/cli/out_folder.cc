#include "client/cli/out_folder.h"

#include <google/protobuf/text_format.h>

#include <algorithm>
#include <map>

#include "absl/strings/str_cat.h"
#include "proto/digest.h"
#include "proto/status_macros.h"
#include "proto/wording.h"

namespace thaw::cli {
namespace {

namespace fs = std::filesystem;
using google::protobuf::TextFormat;

constexpr char kStateName[] = ".thaw";
// Outside the state, which the user may delete.
constexpr char kManifestName[] = ".thaw-results";
constexpr char kPreviousName[] = "previous";
constexpr char kSummaryName[] = "summary.json";
constexpr char kPrivateStore[] = "blobs/admin";
constexpr int64_t kLargeResultBytes = 16 << 20;
constexpr int kManifestFormat = 1;
// Long enough for a thaw that was just killed to be gone.
constexpr absl::Duration kLockPatience = absl::Milliseconds(500);

// A relative path that stays inside the folder and clear of what thaw keeps there.
bool IsResultName(const fs::path& name) {
  const auto is_plain = [](const fs::path& part) {
    return !part.empty() && !part.native().starts_with('.');
  };
  return !name.empty() && name.native().find('\0') == std::string::npos && name.is_relative() &&
         *name.begin() != kPreviousName && std::all_of(name.begin(), name.end(), is_plain);
}

// Through such a link, a result would land outside the folder.
absl::Status CheckNoLinkAbove(const fs::path& folder, const fs::path& name) {
  for (fs::path above = name.parent_path(); !above.empty(); above = above.parent_path()) {
    std::error_code ignored;
    if (!fs::is_symlink(folder / above, ignored)) continue;
    return absl::InvalidArgumentError((folder / above).string() +
                                      " is a link, and results stay inside --out: remove it, and "
                                      "repeat the command");
  }
  return absl::OkStatus();
}

// A pipeline's step is a job of its own here, so that its files stay when a later step changes.
const std::string& FingerprintOf(const std::string& name, const api::JobResult& result) {
  const auto step =
      std::ranges::find(result.steps(), name.substr(0, name.find('/')), &api::StepResult::name);
  return step == result.steps().end() ? result.fingerprint() : step->fingerprint();
}

absl::Status Move(const fs::path& from, const fs::path& to) {
  THAW_RETURN_IF_ERROR(MakeFolders(to.parent_path()));
  std::error_code error;
  fs::rename(from, to, error);
  return error ? DiskError("move a file to", to, error) : absl::OkStatus();
}

absl::StatusOr<api::Manifest> ReadManifest(const fs::path& path) {
  api::Manifest manifest;
  if (!IsPresent(path)) return manifest;
  THAW_ASSIGN_OR_RETURN(const std::string text, ReadWholeFile(path));
  if (TextFormat::ParseFromString(text, &manifest) && manifest.format() == kManifestFormat &&
      std::ranges::all_of(manifest.files(), IsResultName, &api::Manifest::File::name)) {
    return manifest;
  }
  return absl::InvalidArgumentError(path.string() +
                                    " is damaged or from a later release; choose another --out");
}

}  // namespace

absl::StatusOr<OutFolder> OutFolder::Open(const fs::path& path) {
  if (path.empty()) return absl::InvalidArgumentError("--out must name a folder");
  if (std::error_code error; fs::create_directories(path / kStateName, error), error) {
    return absl::InvalidArgumentError(DiskError("write results in", path, error).message());
  }
  absl::StatusOr<Descriptor> lock = LockFile(path / kStateName / "client.lock", kLockPatience);
  if (absl::IsUnavailable(lock.status())) {
    return absl::InvalidArgumentError("another thaw is using " + path.string() +
                                      "; wait for it, or choose another --out");
  }
  THAW_RETURN_IF_ERROR(lock.status());
  THAW_ASSIGN_OR_RETURN(api::Manifest manifest, ReadManifest(path / kManifestName));
  return OutFolder(path, *std::move(lock), std::move(manifest));
}

fs::path OutFolder::state() const { return path_ / kStateName; }

absl::Status OutFolder::Stage(
    const api::JobResult& result,
    const std::function<absl::Status(const api::Blob&, const ChunkSink&)>& download) const {
  THAW_RETURN_IF_ERROR(MakeEmptyFolder(staging()));
  std::map<std::string, int> uses_left;
  for (const api::Blob& blob : result.files()) {
    if (!IsResultName(blob.name()) || !IsSha256(blob.sha256())) {
      return absl::InternalError("a result may not be named '" + Printable(blob.name()) + "'");
    }
    THAW_RETURN_IF_ERROR(CheckNoLinkAbove(path_, blob.name()));
    ++uses_left[blob.sha256()];
  }
  for (const api::Blob& blob : result.files()) {
    const fs::path path = staging() / blob.name();
    THAW_RETURN_IF_ERROR(MakeFolders(path.parent_path()));
    const fs::path stored = state() / kPrivateStore / blob.sha256();
    // A pipeline's later steps would need it again, if they are resumed or changed.
    if (--uses_left[blob.sha256()] == 0 && blob.size() >= kLargeResultBytes &&
        result.steps().empty() && rename(stored.c_str(), path.c_str()) == 0) {
      continue;
    }
    THAW_ASSIGN_OR_RETURN(PendingFile file, PendingFile::Create(staging()));
    THAW_RETURN_IF_ERROR(
        download(blob, [&](std::string_view chunk) { return file.Append(chunk); }));
    THAW_RETURN_IF_ERROR(file.Commit(path));
  }
  return absl::OkStatus();
}

absl::StatusOr<fs::path> OutFolder::SetAside(const std::set<std::string>& names) const {
  if (names.empty()) return fs::path();
  fs::path folder;
  for (int number = 1; folder.empty() || IsPresent(folder); ++number) {
    folder = path_ / kPreviousName / std::to_string(number);
  }
  // A folder with a summary is whole, so that goes first.
  if (names.contains(kSummaryName)) {
    THAW_RETURN_IF_ERROR(Move(path_ / kSummaryName, folder / kSummaryName));
  }
  for (const std::string& name : names) {
    if (name != kSummaryName) THAW_RETURN_IF_ERROR(Move(path_ / name, folder / name));
  }
  return folder;
}

absl::StatusOr<fs::path> OutFolder::Publish(const api::JobResult& result,
                                            const std::set<std::string>& inputs) const {
  std::set<std::string> arriving;
  std::set<std::string> to_move;
  for (const api::Blob& blob : result.files()) {
    arriving.insert(blob.name());
    if (IsPresent(path_ / blob.name())) to_move.insert(blob.name());
  }
  std::set<std::string> continued_jobs;
  for (const api::Manifest::File& file : manifest_.files()) {
    std::error_code ignored;
    if (inputs.contains(fs::canonical(path_ / file.name(), ignored))) {
      continued_jobs.insert(file.fingerprint());
    }
  }

  api::Manifest next;
  next.set_format(kManifestFormat);
  for (const api::Manifest::File& file : manifest_.files()) {
    const fs::path path = path_ / file.name();
    if (!IsPresent(path) || !CheckNoLinkAbove(path_, file.name()).ok()) continue;
    if (!arriving.contains(file.name())) {
      if (continued_jobs.contains(file.fingerprint())) {
        *next.add_files() = file;
      } else {
        to_move.insert(file.name());
      }
    } else if (file.fingerprint() == FingerprintOf(file.name(), result) &&
               Sha256OfFile(path).value_or("") == file.sha256()) {
      to_move.erase(file.name());
    }
  }
  for (const api::Blob& blob : result.files()) {
    api::Manifest::File& file = *next.add_files();
    file.set_name(blob.name());
    file.set_sha256(blob.sha256());
    file.set_fingerprint(FingerprintOf(blob.name(), result));
  }

  THAW_ASSIGN_OR_RETURN(fs::path previous, SetAside(to_move));
  std::string text;
  TextFormat::PrintToString(next, &text);
  THAW_RETURN_IF_ERROR(WriteWholeFile(path_ / kManifestName, text));
  for (const api::Blob& blob : result.files()) {
    THAW_RETURN_IF_ERROR(Move(staging() / blob.name(), path_ / blob.name()));
  }
  SyncFolder(path_);
  return previous;
}

}  // namespace thaw::cli
