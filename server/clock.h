#pragma once

#include <functional>

#include "absl/time/clock.h"

namespace thaw::server {

using Clock = std::function<absl::Time()>;

// As the API and the database have it.
inline double DateOf(absl::Time time) { return absl::ToDoubleSeconds(time - absl::UnixEpoch()); }

}  // namespace thaw::server
