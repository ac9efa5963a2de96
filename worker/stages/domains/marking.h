#pragma once

// The domains as the user marks them: masks or residues, in one reference or several.

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/stages/domains/map_list.h"
#include "worker/stages/domains/transfer.h"

namespace thaw::domains {

struct Marking {
  std::vector<std::string> names;  // Of the domains: unique, and fit for a result's path.
  // One with all the domains, or one for each.
  std::vector<MarkedMap> references;
  Volume shape;  // The first reference, without its values.
  Centre frame;
};

absl::StatusOr<Marking> ReadMarking(const DomainTransferOptions& options, const Inputs& inputs);

}  // namespace thaw::domains
