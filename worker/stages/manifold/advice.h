#pragma once

// The user's anchors and rejections: see docs/manifold.md.

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/io/file.h"

namespace thaw::manifold {

struct Advice {
  enum Role { kFirst, kSecond, kReject };

  // The state (graph.h) that an anchor asks for.
  int state() const { return movie > 0 ? 2 * movie - 2 : -2 * movie - 1; }

  Role role = kFirst;
  int direction = 0;  // From 0.
  int movie = 0;      // From 1, and negative if reversed. To reject 0 is to reject them all.
  int64_t line = 0;
};

// Refuses rows that contradict each other, or that name no movie of the `movies`.
absl::StatusOr<std::vector<Advice>> ReadAdvice(const io::FileHandle& file, int movies);

// Refuses a direction that the job lacks, and the rejection of all that it has.
absl::Status CheckDirections(std::span<const Advice> advice, const std::string& file,
                             int directions);

}  // namespace thaw::manifold
