#pragma once

// The read-only page, reports and metrics, over HTTPS. A browser gives a user's token as the
// password, and a program as "Authorization: Bearer TOKEN".

#include <memory>

#include "absl/status/statusor.h"
#include "proto/profile.h"
#include "server/access/certificate.h"
#include "server/facility.h"

namespace thaw::server {

// Serves until it is destroyed.
class WebServer {
 public:
  // The facility must outlive it.
  static absl::StatusOr<std::unique_ptr<WebServer>> Listen(const Address& address,
                                                           const Certificate& certificate,
                                                           Facility& facility);
  ~WebServer();

  // The one that was picked, if 0 was asked for.
  int port() const;

 private:
  class Site;

  explicit WebServer(std::unique_ptr<Site> site);

  std::unique_ptr<Site> site_;
};

}  // namespace thaw::server
