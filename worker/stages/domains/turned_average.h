#pragma once

// A molecule with a near-symmetry can have its poses confused about that axis. Particles of one
// state then give an average of that state's turned copies, in which a raised domain is faint
// everywhere, and which could pass for a closed intermediate.

#include <optional>

#include "worker/stages/domains/clean.h"

namespace thaw::domains {

struct TurnedAverageCheck {
  // Any average of turned copies keeps all the raised density, spread over its equivalent sites.
  bool rules_out_average() const { return raised_share < 0.5; }

  double symmetry = 0;      // Correlation of the closed map with its turned copy.
  double raised_share = 0;  // Density at those sites in the intermediate, over that in the state.
  // Of the intermediate, with the even average of the state's copies and with the closed map.
  double average_correlation = 0;
  double closed_correlation = 0;
};

// `state` has one domain raised. The axis is the principal axis of `closed` about which it is most
// nearly symmetric; nothing if it has no such symmetry of this order.
std::optional<TurnedAverageCheck> CheckTurnedAverage(const CleanMap& closed, const CleanMap& state,
                                                     const CleanMap& intermediate, int order);

}  // namespace thaw::domains
