#pragma once

#include <string>

#include "server/facility.h"

namespace thaw::server {

// In Prometheus's text format. They are totals, which name no user and no job.
std::string Metrics(Facility& facility);

}  // namespace thaw::server
