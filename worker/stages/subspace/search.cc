#include "worker/stages/subspace/search.h"

#include <algorithm>
#include <functional>
#include <numeric>

#include "worker/imaging/map_filters.h"
#include "worker/stages/subspace/posterior.h"

namespace thaw::subspace {
namespace {

constexpr int kLeastSearchSteps = 6;
constexpr int kMostSearchSteps = 16;
constexpr int kRowsForFirstSurvey = 500;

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

// Masks spread a voxel's content to its neighbours, whose weight then counts as its own. A step of
// the fit overshoots where a weight is too low, but is only shorter where it is too high.
void RaiseTowardNeighbours(const SliceGrid& grid, std::vector<float>& weights) {
  constexpr float kShare = 0.5F;
  std::vector<float> largest = weights;
  for (const size_t step : {1, grid.side(), grid.plane()}) {
    const std::vector<float> before = largest;
    for (size_t i = step; i < before.size(); ++i) {
      largest[i] = std::max(largest[i], before[i - step]);
      largest[i - step] = std::max(largest[i - step], before[i]);
    }
  }
  for (size_t i = 0; i < weights.size(); ++i)
    weights[i] = std::max(weights[i], kShare * largest[i]);
}

// What no view measures must keep its value from step to step, since only the mask can set it.
void RaiseUnmeasured(const SliceGrid& grid, std::vector<float>& weights) {
  constexpr float kShareOfShell = 0.3F;
  std::vector<double> sums(grid.radius + 2), counts(sums);
  ForEachVoxel(grid, grid.radius + 0.5, [&](int index, int x, int y, int z) {
    sums[ShellOf(grid, x, y, z)] += weights[index];
    ++counts[ShellOf(grid, x, y, z)];
  });
  ForEachVoxel(grid, grid.radius + 0.5, [&](int index, int x, int y, int z) {
    const int shell = ShellOf(grid, x, y, z);
    weights[index] = std::max<float>(weights[index], kShareOfShell * sums[shell] / counts[shell]);
  });
}

// A particle weighs as its contrast squared, and that can go with the view. These have a mean of 1.
absl::StatusOr<std::vector<float>> ParticleWeights(const Device& device, const Basis& basis,
                                                   const Slices& slices) {
  THAW_ASSIGN_OR_RETURN(Pass pass, Pass::Start(device, basis));
  THAW_ASSIGN_OR_RETURN(const std::vector<float> products, pass.Products(slices));
  const int k = pass.columns();
  std::vector<float> weights(slices.size());
  for (int i = 0; i < slices.size(); ++i) {
    const auto own = std::span(products).subspan(i * (k + 1) * k);
    weights[i] = Posterior(own, k, basis.contrast_variance, 0).SecondMoment(0, 0);
  }
  const float mean = std::reduce(weights.begin(), weights.end(), 0.0) / weights.size();
  for (float& weight : weights) weight /= mean;
  return weights;
}

}  // namespace

absl::StatusOr<Fit> SearchSubsets(const std::array<particles::Batch, 2>& subsets,
                                  const Volume& mean, int columns, uint64_t seed, Outcome outcome,
                                  Start& start, const TaskContext& context) {
  Setting& setting = start.setting;
  const Frame& frame = start.frame;
  const ImageSampler sampler = SamplerFor(frame);
  const Frame widest{frame.box_pixels, frame.pixel_angstrom, setting.widest};
  Fit fit;
  std::array<Slices, 2> slices;
  for (int half = 0; half < 2; ++half) {
    const particles::Batch& batch = subsets[half];
    THAW_RETURN_IF_ERROR(
        LoadSlices(context.inputs(), batch, 0, batch.size(), sampler, slices[half]));
    if (std::ranges::count(slices[half].entries, false, &Slices::Entry::blank) <
        BasisGrid::kMostColumns) {
      return io::BadInput(batch.table, "nearly every image of half set ", half + 1, " is blank");
    }
    THAW_ASSIGN_OR_RETURN(Survey survey,
                          SurveyParticles(context, Thinned(batch, kRowsForFirstSurvey), frame));
    THAW_ASSIGN_OR_RETURN(
        const std::vector<float> weights,
        ParticleWeights(context.device(), MeanBasis(frame, mean, survey.power), slices[half]));
    THAW_ASSIGN_OR_RETURN(survey, SurveyParticles(context, batch, widest, weights));
    const SliceGrid grid{setting.widest / 2 - 1, 1};
    RaiseTowardNeighbours(grid, survey.coverage);
    RaiseUnmeasured(grid, survey.coverage);
    setting.coverage.push_back(std::move(survey.coverage));
    fit.halves.push_back(
        FirstBasis(setting, frame, mean, columns, std::move(survey.power), half, seed));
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
