#pragma once

#include <iosfwd>
#include <span>

#include "absl/status/statusor.h"
#include "worker/compute/device.h"
#include "worker/parity/check.h"

namespace thaw {

// ‖device − CPU‖ / ‖CPU‖ on the check's small problem. NaN if a value is not finite.
absl::StatusOr<double> ParityError(const ParityCheck& check, const Device& device);

// OK if each of the device's own families has a check, and agrees with the CPU in all of them.
// Otherwise the message names the operation and its error. Immediate for the CPU.
absl::Status VerifyDevice(const Device& device,
                          std::span<const ParityCheck> checks = AllParityChecks());

// Prints each operation's error, tolerance and rate, and fails as VerifyDevice does.
absl::Status PrintSelfTest(const Device& device, std::ostream& out,
                           std::span<const ParityCheck> checks = AllParityChecks());

}  // namespace thaw
