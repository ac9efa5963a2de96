#pragma once

// Makes files that were found in place ready for a server.

#include <optional>

#include "absl/status/status.h"
#include "client/cli/progress.h"
#include "proto/connection.h"

namespace thaw::cli {

// For a private server, which reads in place. Tables and models get a digest, so that they are
// known by content and summary.json can record it. Stacks and other large files take too long.
absl::Status HashSmallFiles(api::InputList& inputs, std::optional<int> threads);

// Sends the files that the server lacks, and replaces every path with a digest.
absl::Status Upload(const Connection& connection, api::InputList& inputs, ProgressDisplay& display);

}  // namespace thaw::cli
