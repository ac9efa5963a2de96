#pragma once

// A status, as it travels within a message.

#include <string>

#include "absl/status/status.h"
#include "proto/service.pb.h"

namespace thaw {

inline api::Error ToError(const absl::Status& status) {
  api::Error error;
  error.set_code(status.raw_code());
  error.set_message(std::string(status.message()));
  return error;
}

// Never OK.
inline absl::Status FromError(const api::Error& error) {
  const auto code = static_cast<absl::StatusCode>(error.code());
  return {code == absl::StatusCode::kOk ? absl::StatusCode::kUnknown : code, error.message()};
}

}  // namespace thaw
