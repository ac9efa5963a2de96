#include "worker/daemon/task_codec.h"

#include <map>
#include <utility>

#include "proto/digest.h"
#include "proto/flags.h"

namespace thaw::daemon {
namespace {

using BlobList = google::protobuf::RepeatedPtrField<api::Blob>;

// Up to this size a blob lives in SQLite, which saves a file and its flush. It is copied into every
// task that takes it, so the limit is low.
constexpr size_t kSmallBlobBytes = 16 << 10;

class ServerBlob : public Blob::Source {
 public:
  ServerBlob(api::Blob blob, const LeaseLink& link) : blob_(std::move(blob)), link_(link) {}

  const api::Blob& blob() const { return blob_; }

  absl::StatusOr<std::string> Read() const override { return link_.ReadAll(blob_); }

 private:
  api::Blob blob_;
  const LeaseLink& link_;
};

class Encoder {
 public:
  Encoder(const Registry& registry, const LeaseLink& link) : registry_(registry), link_(link) {}

  absl::Status Encode(const Blobs& blobs, BlobList& list) {
    for (const auto& [name, blob] : blobs) {
      api::Blob& known = encoded_[&blob.source()];
      if (!known.has_sha256()) {
        THAW_ASSIGN_OR_RETURN(known, Store(blob));
      }
      known.set_name(name);
      *list.Add() = known;
    }
    return absl::OkStatus();
  }

  absl::Status Encode(const Task& task, api::TaskSpec& spec) {
    THAW_ASSIGN_OR_RETURN(const Registry::Entry* entry, registry_.Find(task.kind));
    spec.set_kind(task.kind);
    spec.mutable_options()->PackFrom(*task.options);
    for (const NamedFile& file : FilesNamedIn(*task.options)) spec.add_files(file.name);
    spec.set_intake(entry->kind.intake);
    spec.set_gpu(entry->kind.gpu);
    spec.set_stage(entry->kind.stage);
    spec.set_unit(entry->kind.unit);
    spec.set_units(task.units);
    return Encode(task.arguments, *spec.mutable_arguments());
  }

 private:
  absl::StatusOr<api::Blob> Store(const Blob& blob) const {
    if (const auto* stored = dynamic_cast<const ServerBlob*>(&blob.source())) return stored->blob();
    THAW_ASSIGN_OR_RETURN(std::string bytes, blob.Read());
    api::Blob encoded;
    encoded.set_sha256(Sha256Of(bytes));
    encoded.set_size(bytes.size());
    if (bytes.size() <= kSmallBlobBytes) {
      encoded.set_content(std::move(bytes));
    } else {
      THAW_RETURN_IF_ERROR(link_.Upload(encoded.sha256(), bytes));
    }
    return encoded;
  }

  const Registry& registry_;
  const LeaseLink& link_;
  std::map<const Blob::Source*, api::Blob> encoded_;
};

}  // namespace

Blobs DecodeBlobs(const BlobList& blobs, const LeaseLink& link) {
  Blobs decoded;
  for (const api::Blob& blob : blobs) {
    decoded.Set(blob.name(), Blob(std::make_shared<ServerBlob>(blob, link)));
  }
  return decoded;
}

absl::StatusOr<api::Outcome> EncodeOutcome(const TaskOutcome& outcome, const Registry& registry,
                                           const LeaseLink& link) {
  Encoder encoder(registry, link);
  api::Outcome encoded;
  THAW_RETURN_IF_ERROR(
      encoder.Encode(outcome.outputs, *encoded.mutable_outputs()->mutable_blobs()));
  THAW_RETURN_IF_ERROR(encoder.Encode(outcome.results, *encoded.mutable_results()));
  for (const Task& child : outcome.children) {
    THAW_RETURN_IF_ERROR(encoder.Encode(child, *encoded.add_children()));
  }
  if (outcome.continuation) {
    THAW_RETURN_IF_ERROR(encoder.Encode(*outcome.continuation, *encoded.mutable_continuation()));
  }
  if (outcome.later_work) encoded.set_later_work(*outcome.later_work);
  for (const auto& [section, json] : outcome.summary) (*encoded.mutable_summary())[section] = json;
  for (const std::string& line : outcome.warnings) encoded.add_warnings(line);
  for (const std::string& line : outcome.findings) encoded.add_findings(line);
  return encoded;
}

api::MissingFiles EncodeMissing(const TaskOutcome& outcome) {
  api::MissingFiles missing;
  missing.set_table(outcome.missing_from);
  for (const Reference& reference : outcome.missing) {
    api::MissingFiles::Reference& encoded = *missing.add_references();
    encoded.set_name(reference.name);
    encoded.set_where(reference.where);
    encoded.set_dispensable(reference.optional);
  }
  return missing;
}

}  // namespace thaw::daemon
