#pragma once

#include <span>

#include "worker/stages/subtraction/job/payloads.h"

namespace thaw::subtraction {

// Writes report.html, the job's section of summary.json and its headline.
void Publish(std::span<const micrographs::Entry> entries, std::span<const Outcome> outcomes,
             const Training& training, TaskContext& context);

}  // namespace thaw::subtraction
