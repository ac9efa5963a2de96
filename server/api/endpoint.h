#pragma once

// Serves service.proto over gRPC, with health and reflection. Each service has a file here.

#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "proto/profile.h"
#include "server/access/certificate.h"
#include "server/facility.h"

namespace thaw::server {

struct EndpointSettings {
  std::optional<Address> shared;
  Certificate certificate;     // For `shared`, unless that is a Unix socket.
  std::string private_socket;  // If not empty, it listens there too.
  // What the profiles that it issues say. The address's port is replaced with the one in use.
  Address advertised;
  Profile trust;
  api::ServerInfo info;
};

// Serves until it is destroyed, which closes the queue.
class Endpoint {
 public:
  // The facility must outlive it.
  static absl::StatusOr<std::unique_ptr<Endpoint>> Listen(EndpointSettings settings,
                                                          Facility& facility);
  ~Endpoint();

  Profile ProfileWith(const std::string& token) const;

 private:
  struct Services;

  explicit Endpoint(std::unique_ptr<Services> services);

  std::unique_ptr<Services> services_;
};

}  // namespace thaw::server
