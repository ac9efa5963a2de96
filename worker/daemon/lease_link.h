#pragma once

#include <string>

#include "proto/connection.h"

namespace thaw::daemon {

// The worker's way to the server's blobs. What a stage has prepared outlives its task, so readers
// keep this link rather than a lease's id. The id changes only between tasks.
struct LeaseLink {
  const Connection& connection;
  std::string lease;

  api::ReadRequest Grant() const {
    api::ReadRequest request;
    request.set_lease(lease);
    return request;
  }
};

}  // namespace thaw::daemon
