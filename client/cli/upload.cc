#include "client/cli/upload.h"

#include <omp.h>

#include <map>
#include <vector>

#include "absl/strings/str_format.h"
#include "proto/digest.h"
#include "proto/status_macros.h"

namespace thaw::cli {
namespace {

constexpr int64_t kSmallFileBytes = 16 << 20;
constexpr double kMegabyte = 1e6;

// Reads files under one progress bar.
class MeteredReader {
 public:
  MeteredReader(const char* stage, int64_t total_bytes, ProgressDisplay& display)
      : display_(display) {
    display_.Forget(stage);
    stage_.set_name(stage);
    stage_.set_unit("MB");
    stage_.set_total(total_bytes / kMegabyte);
  }

  absl::Status Read(const api::InputFile& file, const ChunkSink& sink) {
    return ReadInChunks(file.in_place().path(), [&](std::string_view chunk) {
      stage_.set_done(stage_.done() + chunk.size() / kMegabyte);
      display_.ShowRunning(stage_);
      return sink(chunk);
    });
  }

 private:
  ProgressDisplay& display_;
  api::StageStatus stage_;
};

}  // namespace

absl::Status HashSmallFiles(api::InputList& inputs, std::optional<int> threads) {
  std::vector<absl::StatusOr<std::string>> digests(inputs.files_size());
  const auto is_small = [&](int i) { return inputs.files(i).size() <= kSmallFileBytes; };
  if (threads) omp_set_num_threads(*threads);
#pragma omp parallel for schedule(dynamic) if (digests.size() > 2)
  for (int i = 0; i < inputs.files_size(); ++i) {
    if (is_small(i)) digests[i] = Sha256OfFile(inputs.files(i).in_place().path());
  }
  for (int i = 0; i < inputs.files_size(); ++i) {
    if (!is_small(i)) continue;
    THAW_ASSIGN_OR_RETURN(*inputs.mutable_files(i)->mutable_sha256(), digests[i]);
  }
  return absl::OkStatus();
}

absl::Status Upload(const Connection& connection, api::InputList& inputs,
                    ProgressDisplay& display) {
  int64_t total_bytes = 0;
  for (const api::InputFile& file : inputs.files()) total_bytes += file.size();
  MeteredReader hashing("Hashing", total_bytes, display);
  std::map<std::string, const api::InputFile*> by_digest;
  api::Digests digests;
  for (api::InputFile& file : *inputs.mutable_files()) {
    Sha256 digest;
    THAW_RETURN_IF_ERROR(hashing.Read(file, [&](std::string_view chunk) {
      digest.Add(chunk);
      return absl::OkStatus();
    }));
    file.set_sha256(digest.Finish());
    if (by_digest.emplace(file.sha256(), &file).second) digests.add_sha256(file.sha256());
  }

  THAW_ASSIGN_OR_RETURN(const api::Digests absent, connection.FindAbsent(digests));
  std::map<std::string, const api::InputFile*> to_send;
  total_bytes = 0;
  for (const std::string& sha256 : absent.sha256()) {
    const auto found = by_digest.find(sha256);
    if (found == by_digest.end()) continue;
    to_send.insert(*found);
    total_bytes += found->second->size();
  }
  MeteredReader sending("Uploading", total_bytes, display);
  for (const auto& entry : to_send) {
    const api::InputFile& file = *entry.second;
    const absl::Status status = connection.Upload(
        file.sha256(), [&](const ChunkSink& sink) { return sending.Read(file, sink); });
    if (absl::IsDataLoss(status)) {
      return absl::InvalidArgumentError(file.in_place().path() + ": it changed during the upload");
    }
    THAW_RETURN_IF_ERROR(status);
  }
  if (!to_send.empty()) {
    display.Line(absl::StrFormat("Uploaded %.*f MB in %d file%s", total_bytes < kMegabyte ? 3 : 1,
                                 total_bytes / kMegabyte, to_send.size(),
                                 to_send.size() == 1 ? "" : "s"));
  }
  for (api::InputFile& file : *inputs.mutable_files()) file.clear_in_place();
  return absl::OkStatus();
}

}  // namespace thaw::cli
