#include "client/cli/upload.h"

#include <algorithm>
#include <atomic>
#include <map>
#include <thread>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/synchronization/mutex.h"
#include "proto/digest.h"
#include "proto/status_macros.h"

namespace thaw::cli {
namespace {

constexpr int64_t kSmallFileBytes = 16 << 20;
constexpr double kMegabyte = 1e6;
// Hides the time that the server takes to flush each file.
constexpr int kFilesAtOnce = 4;

// Reads files under one progress bar. Thread-safe.
class MeteredReader {
 public:
  MeteredReader(const char* stage, int64_t total_bytes, ProgressDisplay& display)
      : display_(display) {
    display_.Forget(stage);
    stage_.set_name(stage);
    stage_.set_unit("MB");
    stage_.set_total(total_bytes / kMegabyte);
  }

  absl::Status Read(const api::InputFile& file, int64_t offset, const ChunkSink& sink) {
    const auto count = [&](std::string_view chunk) {
      api::StageStatus now = stage_;
      now.set_done((bytes_ += std::ssize(chunk)) / kMegabyte);
      display_.ShowRunning(now);
      return sink(chunk);
    };
    return ReadInChunks(file.in_place().path(), count, offset);
  }

 private:
  ProgressDisplay& display_;
  api::StageStatus stage_;
  std::atomic<int64_t> bytes_ = 0;
};

// Stops at the first error.
absl::Status ForEachFile(int count, const std::function<absl::Status(int)>& body) {
  absl::Status status;
  std::atomic<int> next = 0;
  absl::Mutex mutex;
  const auto work = [&] {
    for (int i = 0; (i = next++) < count;) {
      const absl::Status own = body(i);
      if (own.ok()) continue;
      next = count;
      const absl::MutexLock lock(&mutex);
      status.Update(own);
    }
  };
  std::vector<std::jthread> helpers(std::clamp(count, 1, kFilesAtOnce) - 1);
  for (std::jthread& helper : helpers) helper = std::jthread(work);
  work();
  helpers.clear();
  return status;
}

absl::Status ChangedWhileRead(const api::InputFile& file) {
  return absl::InvalidArgumentError(file.in_place().path() + ": it changed while it was read");
}

// By the deepest mount that holds it.
bool MapToServer(const Profile& profile, api::InputFile& file) {
  namespace fs = std::filesystem;
  const fs::path path = file.in_place().path();
  fs::path deepest;
  for (const auto& [here, there] : profile.mounts) {
    std::error_code error;
    const fs::path real = fs::canonical(here, error);
    if (error || !IsWithin(path, real) || real.native().size() <= deepest.native().size()) continue;
    deepest = real;
    file.mutable_in_place()->set_path(there / path.lexically_relative(real));
  }
  return !deepest.empty();
}

absl::Status Hash(const std::vector<api::InputFile*>& files, ProgressDisplay& display) {
  int64_t total_bytes = 0;
  for (const api::InputFile* file : files) total_bytes += file->size();
  MeteredReader reader("Hashing", total_bytes, display);
  return ForEachFile(std::ssize(files), [&](int i) {
    Sha256 digest;
    int64_t size = 0;
    THAW_RETURN_IF_ERROR(reader.Read(*files[i], 0, [&](std::string_view chunk) {
      digest.Add(chunk);
      size += std::ssize(chunk);
      return absl::OkStatus();
    }));
    files[i]->set_sha256(digest.Finish());
    return size == files[i]->size() ? absl::OkStatus() : ChangedWhileRead(*files[i]);
  });
}

}  // namespace

absl::Status HashSmallFiles(api::InputList& inputs, ProgressDisplay& display) {
  std::vector<api::InputFile*> files;
  for (api::InputFile& file : *inputs.mutable_files()) {
    if (file.has_in_place() && file.size() <= kSmallFileBytes) files.push_back(&file);
  }
  return Hash(files, display);
}

absl::Status Upload(const Connection& connection, const Profile& profile, api::InputList& inputs,
                    ProgressDisplay& display) {
  std::vector<api::InputFile*> files;
  for (api::InputFile& file : *inputs.mutable_files()) {
    if (file.has_in_place() && !MapToServer(profile, file)) files.push_back(&file);
  }
  THAW_RETURN_IF_ERROR(Hash(files, display));
  std::map<std::string, const api::InputFile*> by_digest;
  api::Uploads offer;
  for (const api::InputFile* file : files) {
    if (!by_digest.emplace(file->sha256(), file).second) continue;
    api::Upload& upload = *offer.add_uploads();
    upload.set_sha256(file->sha256());
    upload.set_size(file->size());
  }

  THAW_ASSIGN_OR_RETURN(const api::Uploads wanted, connection.Prepare(offer));
  int64_t total_bytes = 0;
  for (const api::Upload& upload : wanted.uploads()) total_bytes += upload.size() - upload.offset();
  MeteredReader reader("Uploading", total_bytes, display);
  THAW_RETURN_IF_ERROR(ForEachFile(wanted.uploads_size(), [&](int i) {
    const auto found = by_digest.find(wanted.uploads(i).sha256());
    if (found == by_digest.end()) return absl::InternalError("the server wants an unknown file");
    const api::InputFile& file = *found->second;
    const absl::Status status = connection.Upload(
        wanted.uploads(i),
        [&](int64_t offset, const ChunkSink& sink) { return reader.Read(file, offset, sink); });
    return absl::IsDataLoss(status) || absl::IsOutOfRange(status) ? ChangedWhileRead(file) : status;
  }));
  if (const int count = wanted.uploads_size(); count > 0) {
    display.Line(absl::StrFormat("Uploaded %.*f MB in %d file%s", total_bytes < kMegabyte ? 3 : 1,
                                 total_bytes / kMegabyte, count, count == 1 ? "" : "s"));
  }
  for (api::InputFile* file : files) file->clear_in_place();
  return absl::OkStatus();
}

}  // namespace thaw::cli
