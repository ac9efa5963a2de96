#pragma once

// Finds files under the roots that are granted to a user. It looks at them, but opens none. These
// calls may wait for a slow file system, so they are made outside every lock.

#include "absl/status/statusor.h"
#include "proto/service.pb.h"

namespace thaw::server {

using InputFiles = google::protobuf::RepeatedPtrField<api::InputFile>;

// By its name alone, which must be a real path.
bool IsGranted(const api::Account& owner, const std::string& path);

// Gives each file that lies in place or under "server:" its real path, size and times, and adds the
// latter's companions. A file outside the roots gets the same error as one that does not exist.
absl::StatusOr<api::InputList> LocateInputs(const api::Account& owner, const InputFiles& files);

// Those of the missing files that are the server's to find. The rest stay in `missing`.
absl::StatusOr<api::InputList> LocateReferences(const api::Account& owner,
                                                const api::InputFile& table,
                                                api::MissingFiles& missing);

}  // namespace thaw::server
