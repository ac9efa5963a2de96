#pragma once

// Serves service.proto over gRPC: checks each caller's token and passes the call on.

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "server/queue/queue.h"
#include "server/store/blob_store.h"

namespace thaw::server {

struct Tokens {
  std::string admin;
  std::string worker;
};

// Serves until it is destroyed, which closes the queue.
class Endpoint {
 public:
  // Refuses any address but loopback or a Unix socket. The queue and store must outlive it.
  static absl::StatusOr<std::unique_ptr<Endpoint>> Listen(const std::string& address,
                                                          const Tokens& tokens, Queue& queue,
                                                          const BlobStore& store);
  ~Endpoint();

  // With the port that was picked, if 0 was asked for.
  const std::string& address() const { return address_; }

 private:
  struct Services;

  Endpoint(std::unique_ptr<Services> services, std::string address);

  std::unique_ptr<Services> services_;
  std::string address_;
};

}  // namespace thaw::server
