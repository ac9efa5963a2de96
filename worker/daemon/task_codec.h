#pragma once

// Between what stages see (stage.h) and what the server sees (service.proto).

#include "absl/status/statusor.h"
#include "worker/daemon/lease_link.h"
#include "worker/stages/stage.h"

namespace thaw::daemon {

// A stored blob is fetched only when it is read. `link` must outlive the blobs.
Blobs DecodeBlobs(const google::protobuf::RepeatedPtrField<api::Blob>& blobs,
                  const LeaseLink& link);

// Uploads the large blobs that are new.
absl::StatusOr<api::Outcome> EncodeOutcome(const TaskOutcome& outcome, const Registry& registry,
                                           const LeaseLink& link);

api::MissingFiles EncodeMissing(const TaskOutcome& outcome);

}  // namespace thaw::daemon
