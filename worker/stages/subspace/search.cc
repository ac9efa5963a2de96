#include "worker/stages/subspace/search.h"

#include <algorithm>
#include <functional>

namespace thaw::subspace {
namespace {

constexpr int kLeastSearchSteps = 6;
constexpr int kMostSearchSteps = 16;

// Whether some component that stands out from chance agrees better than at any step before.
bool Improved(const Setting& setting, std::vector<double> correlations, std::vector<double>& best) {
  constexpr double kLeastGain = 0.01;
  std::ranges::sort(correlations, std::greater());
  best.resize(correlations.size());
  bool improved = false;
  for (size_t j = 0; j < best.size(); ++j) {
    improved |= correlations[j] > std::max(setting.threshold / 2, best[j] + kLeastGain);
    best[j] = std::max(best[j], correlations[j]);
  }
  return improved;
}

}  // namespace

absl::StatusOr<Fit> SearchSubsets(const std::array<particles::Batch, 2>& subsets,
                                  const Volume& mean, int columns, uint64_t seed, Outcome outcome,
                                  Start& start, const TaskContext& context) {
  Setting& setting = start.setting;
  const Frame& frame = start.frame;
  const ImageSampler sampler = SamplerFor(frame);
  Fit fit;
  for (int half = 0; half < 2; ++half) {
    THAW_ASSIGN_OR_RETURN(
        Survey survey, SurveyParticles(context, subsets[half],
                                       {frame.box_pixels, frame.pixel_angstrom, setting.widest}));
    setting.coverage.push_back(std::move(survey.coverage));
    fit.halves.push_back(
        FirstBasis(setting, frame, mean, columns, std::move(survey.power), half, seed));
  }
  std::array<Slices, 2> slices;
  for (int half = 0; half < 2; ++half) {
    const particles::Batch& batch = subsets[half];
    THAW_RETURN_IF_ERROR(
        LoadSlices(context.inputs(), batch, 0, batch.size(), sampler, slices[half]));
    if (std::ranges::count(slices[half].entries, false, &Slices::Entry::blank) <
        BasisGrid::kMostColumns) {
      return io::BadInput(batch.table, "nearly every image of half set ", half + 1, " is blank");
    }
  }
  std::vector<double> best;
  for (int step = 1;; ++step) {
    if (!context.Progress(step - 1, kMostSearchSteps))
      return absl::CancelledError("the job was cancelled");
    std::array<PassSums, 2> sums;
    for (int half = 0; half < 2; ++half) {
      THAW_ASSIGN_OR_RETURN(Pass pass, Pass::Start(context.device(), fit.halves[half]));
      THAW_RETURN_IF_ERROR(pass.Add(slices[half]));
      THAW_ASSIGN_OR_RETURN(sums[half], pass.Finish());
    }
    Fit next = Update(setting, fit, sums, Outcome::kHalves);
    const bool improved = Improved(setting, next.correlations, best);
    if (step == kMostSearchSteps || (!improved && step >= kLeastSearchSteps))
      return outcome == Outcome::kHalves ? std::move(next) : Update(setting, fit, sums, outcome);
    fit = std::move(next);
  }
}

}  // namespace thaw::subspace
