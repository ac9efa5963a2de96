#pragma once

// A parity check runs one operation on a made-up problem. The same check serves the worker's test
// at start, the table of `thaw-worker --self-test`, and the test suite on every back end.

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/compute/device.h"
#include "worker/compute/stopwatch.h"

namespace thaw {

struct Trial {
  std::vector<float> values;  // Of like magnitude, since they are compared as one vector.
  double work = 0;            // In the check's unit.
  double seconds = 0;         // Of the operation, without making up the problem.
};

struct ParityCheck {
  std::string family;     // Its kName.
  std::string operation;  // Such as "insert slices".
  double tolerance;       // Of ‖device − CPU‖ / ‖CPU‖.
  std::string unit;       // Of work, such as "images".
  // Parity is judged at scale 1, which should have awkward sizes, reach every kernel, and take the
  // CPU a few milliseconds. For a rate, the scale grows until a trial is long enough to time. Work
  // should grow roughly in proportion.
  absl::StatusOr<Trial> (*run)(const Device& device, int scale);
};

std::vector<ParityCheck> AllParityChecks();

// Uniform between −1 and 1, and the same on every machine.
std::vector<float> TrialValues(int64_t count, uint32_t seed);

}  // namespace thaw
