#pragma once

#include <span>
#include <string>
#include <vector>

#include "worker/stages/subtraction/job/payloads.h"

namespace thaw::subtraction {

// The whole micrograph with its outlines, then its median vesicle and its worst fitted.
absl::StatusOr<std::vector<Triptych>> DrawPictures(const micrographs::Entry& entry,
                                                   const Plane& before, const Plane& after,
                                                   std::span<const Found> vesicles);

inline constexpr char kOutlineColours[] =
    "Outlines: blue, whole; green, cut by an edge; yellow, overlapping; pink, nested; red, "
    "doubtful.";

}  // namespace thaw::subtraction
