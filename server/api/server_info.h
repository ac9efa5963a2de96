#pragma once

#include "proto/service.pb.h"

namespace thaw::server {

// Calling it also links in every command's options, for reflection to describe.
api::ServerInfo DescribeServer();

}  // namespace thaw::server
