#pragma once

// Makes files that were found in place ready for a server.

#include "absl/status/status.h"
#include "client/cli/progress.h"
#include "proto/connection.h"

namespace thaw::cli {

// For a private server, which reads in place. Tables and models get a digest, so that they are
// known by content and summary.json can record it. Stacks and other large files take too long.
absl::Status HashSmallFiles(api::InputList& inputs, ProgressDisplay& display);

// For a shared server. A file under one of the profile's mounts gets its path on the server. Of the
// others, it sends what the server lacks, and replaces each path with a digest.
absl::Status Upload(const Connection& connection, const Profile& profile, api::InputList& inputs,
                    ProgressDisplay& display);

}  // namespace thaw::cli
