#include "worker/parity/check.h"

namespace thaw {

// Each family's checks, from the file of its name in this folder.
void AddClassSearchChecks(std::vector<ParityCheck>& checks);
void AddManifoldsChecks(std::vector<ParityCheck>& checks);
void AddPoseSearchChecks(std::vector<ParityCheck>& checks);
void AddPlanesChecks(std::vector<ParityCheck>& checks);
void AddPrimitivesChecks(std::vector<ParityCheck>& checks);
void AddSlicesChecks(std::vector<ParityCheck>& checks);

std::vector<ParityCheck> AllParityChecks() {
  std::vector<ParityCheck> checks;
  AddPrimitivesChecks(checks);
  AddPoseSearchChecks(checks);
  AddClassSearchChecks(checks);
  AddSlicesChecks(checks);
  AddPlanesChecks(checks);
  AddManifoldsChecks(checks);
  return checks;
}

std::vector<float> TrialValues(int64_t count, uint32_t seed) {
  std::vector<float> values(count);
  uint64_t state = seed;
  for (float& value : values) {
    state = state * 6364136223846793005 + 1442695040888963407;  // Knuth's MMIX generator.
    value = static_cast<int32_t>(state >> 32) * 0x1p-31F;
  }
  return values;
}

}  // namespace thaw
