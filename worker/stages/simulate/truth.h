#pragma once

// All that is random about a simulated particle, drawn before any image is made.

#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "worker/physics/ctf.h"
#include "worker/physics/pose.h"

namespace thaw {
class SimulateOptions;
}

namespace thaw::simulate {

enum class Content : int32_t { kMolecule, kNothing, kClump };

struct Truth {
  int64_t row = 0;
  int32_t model = 0;  // Of junk, the one whose size it has.
  Content content = Content::kMolecule;
  Pose pose;
  double defocus_u_angstrom = 0;
  double defocus_v_angstrom = 0;
  double defocus_angle_degrees = 0;
  double snr = 0;
  uint64_t seed = 0;  // Of the noise, and of a clump.
};

// What the flags' own ranges cannot say.
absl::Status CheckOptions(const SimulateOptions& options, int models);

// The share of each model among the molecules.
std::vector<double> Populations(const SimulateOptions& options, int models);

// In the table's order. An option changes only the quantity that it is about.
std::vector<Truth> DrawTruth(const SimulateOptions& options, int models);

Ctf CtfOf(const Truth& truth, const SimulateOptions& options);

}  // namespace thaw::simulate
