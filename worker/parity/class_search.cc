#include "worker/compute/class_search.h"

#include <cmath>

#include "proto/status_macros.h"
#include "worker/parity/check.h"

namespace thaw {
namespace {

// Devices draw different cells, so each image has one cell that outweighs the rest, and the draws
// are compared through their median.
absl::StatusOr<Trial> SearchClasses(const Device& device, int scale) {
  const auto values = [](int64_t count, uint32_t seed) {
    const std::vector<float> drawn = TrialValues(count, seed);
    return AlignedVector<float>(drawn.begin(), drawn.end());
  };
  const bool small = scale == 1;
  const int depth = small ? 75 : 512, columns = small ? 48 : 1280, shifts = small ? 5 : 21;
  ClassTemplates templates{depth, columns, shifts, small ? 6 : 32};
  templates.real = values(depth * columns, 1);
  templates.imaginary = values(depth * columns, 2);
  for (int i = 0; i < depth * columns; ++i) {
    templates.power.push_back(std::pow(templates.real[i], 2) + std::pow(templates.imaginary[i], 2));
  }
  templates.log_prior = values(columns, 3);
  for (const float turns : values(shifts * depth, 4)) {
    templates.ramp_real.push_back(std::cos(kPi * turns));
    templates.ramp_imaginary.push_back(std::sin(kPi * turns));
  }

  const int count = 6 + scale;
  ClassImages images{count, values(count * depth, 5), values(count * depth, 6),
                     AlignedVector<float>(count * depth, 0.5F)};
  images.turn_log_prior = values(count * 2 * templates.half_turns, 7);
  images.shift_log_prior = values(count * shifts, 8);
  images.uniform.assign(count, 0.4F);
  for (int i = 0; i < count * depth; ++i) {
    const int image = i / depth, from = i % depth * columns + 7 * image % columns;
    const int ramp = image % shifts * depth + i % depth;
    const float real = templates.real[from];
    const float imaginary = templates.imaginary[from] * (image % 2 == 0 ? 1 : -1);
    images.real[i] += real * templates.ramp_real[ramp] + imaginary * templates.ramp_imaginary[ramp];
    images.imaginary[i] +=
        imaginary * templates.ramp_real[ramp] - real * templates.ramp_imaginary[ramp];
  }

  THAW_ASSIGN_OR_RETURN(const auto searcher, device.Get<ClassSearch>().Prepare(templates));
  const Stopwatch stopwatch;
  THAW_ASSIGN_OR_RETURN(const std::vector<ClassPosterior> posteriors, searcher->Search(images));
  Trial trial{.work = 1.0 * count, .seconds = stopwatch.Seconds()};
  for (const ClassPosterior& posterior : posteriors) {
    trial.values.insert(trial.values.end(), {posterior.log_evidence, 0.1F * posterior.best_cell,
                                             0.1F * posterior.cells[ClassPosterior::kDraws / 2]});
  }
  return trial;
}

}  // namespace

void AddClassSearchChecks(std::vector<ParityCheck>& checks) {
  checks.push_back({ClassSearch::kName, "draw classes", 2e-3, "images", SearchClasses});
}

}  // namespace thaw
