#pragma once

// BioEM's text models: one uniform sphere to a line, as "x y z radius weight".

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace thaw::io {

struct Bead {
  std::array<float, 3> position_angstrom{};
  float radius_angstrom = 0;
  float weight = 0;
};

// Never empty. `name` is for messages.
absl::StatusOr<std::vector<Bead>> ParseBeads(const std::string& name, std::string_view text);

}  // namespace thaw::io
