#pragma once

#include <span>

#include "worker/stages/extract/cutting.h"

namespace thaw::extract {

// Fills in the outcome's pictures.
absl::Status DrawPictures(const Plane& micrograph, const Stacks& stacks, const Plan& plan,
                          double radius_pixels, Outcome& outcome);

// The tables, the summary and the report.
void Publish(const Plan& plan, std::span<const micrographs::Entry> entries,
             std::span<const Outcome> outcomes, TaskContext& context);

}  // namespace thaw::extract
