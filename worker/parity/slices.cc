// The checks of BackProjection and BasisSlicing.

#include <algorithm>

#include "proto/status_macros.h"
#include "worker/compute/back_projector.h"
#include "worker/compute/basis_slicer.h"
#include "worker/parity/check.h"

namespace thaw {
namespace {

// A few small images at scale 1, and beyond it those of a typical job.
struct TrialSlices {
  TrialSlices(int scale, double large_band, double large_padding)
      : frequencies(scale == 1 ? 11 : 128, scale == 1 ? 3.6 : large_band, true),
        grid(SliceGrid::Covering(frequencies.band, scale == 1 ? 1.5 : large_padding)),
        rotations(scale == 1 ? 3 : 4 * scale),
        samples(rotations.size() * frequencies.size()) {
    const std::vector<float> angles = TrialValues(3 * rotations.size(), 1);
    const std::vector<float> values = TrialValues(3 * samples.size(), 2);
    for (size_t i = 0; i < rotations.size(); ++i) {
      rotations[i] = RotationOf(
          {180 * angles[3 * i], Degrees(std::acos(angles[3 * i + 1])), 180 * angles[3 * i + 2]});
      for (size_t j = i * frequencies.size(); j < i * frequencies.size() + frequencies.count; ++j) {
        samples[j] = {values[3 * j], values[3 * j + 1], values[3 * j + 2]};
      }
    }
  }

  SliceFrequencies frequencies;
  SliceGrid grid;
  std::vector<Rotation> rotations;
  std::vector<SliceSample> samples;
};

absl::StatusOr<Trial> InsertSlices(const Device& device, int scale) {
  const TrialSlices slices(scale, 64, 2);
  std::vector<Insertion> insertions(2 * slices.rotations.size());
  for (int i = 0; i < std::ssize(insertions); ++i) {
    insertions[i] = {i / 2, i % 2, 1 + 0.5F * (i % 3),
                     slices.rotations[i % slices.rotations.size()]};
  }
  THAW_ASSIGN_OR_RETURN(const auto projector,
                        device.Get<BackProjection>().Start(slices.frequencies, slices.grid, 2));
  Trial trial{.work = static_cast<double>(insertions.size())};
  const Stopwatch stopwatch;
  THAW_RETURN_IF_ERROR(projector->Add(slices.samples, std::span(insertions).first(1)));
  THAW_RETURN_IF_ERROR(projector->Add(slices.samples, std::span(insertions).subspan(1)));
  for (int grid = 0; grid < 2; ++grid) {
    THAW_ASSIGN_OR_RETURN(const GridSums sums, projector->Take(grid));
    trial.seconds = stopwatch.Seconds();
    for (const VoxelSum& sum : sums) {
      trial.values.insert(trial.values.end(), {sum.real, sum.imaginary, sum.weight});
    }
  }
  return trial;
}

template <int kColumns>
absl::StatusOr<Trial> FitBasis(const Device& device, int scale) {
  const TrialSlices slices(scale, 30, 1.5);
  BasisGrid basis(slices.grid, kColumns);
  std::ranges::copy(TrialValues(basis.values.size(), 3), basis.values.begin());
  const int record = basis.record_size();
  THAW_ASSIGN_OR_RETURN(
      const auto slicer,
      device.Get<BasisSlicing>().Start(
          slices.frequencies, TrialValues(slices.frequencies.size(), 4), std::move(basis)));
  const auto respond = [&](int first, std::span<const float> products, std::span<float> moments) {
    for (size_t i = 0; i < moments.size(); ++i) {
      const int image = first + i / record;
      moments[i] = products[i] * (1 + image % 3);
    }
  };
  Trial trial{.values = std::vector<float>(slices.rotations.size() * record),
              .work = static_cast<double>(slices.rotations.size())};
  THAW_RETURN_IF_ERROR(slicer->Correlate(slices.samples, slices.rotations, trial.values));
  const Stopwatch stopwatch;
  THAW_RETURN_IF_ERROR(slicer->AddResiduals(slices.samples, slices.rotations, respond));
  THAW_ASSIGN_OR_RETURN(const Residuals residuals, slicer->TakeResiduals());
  trial.seconds = stopwatch.Seconds();
  trial.values.insert(trial.values.end(), residuals.gradient.values.begin(),
                      residuals.gradient.values.end());
  trial.values.insert(trial.values.end(), residuals.misfit.begin(), residuals.misfit.end());
  trial.values.insert(trial.values.end(), residuals.weight.begin(), residuals.weight.end());
  return trial;
}

}  // namespace

void AddSlicesChecks(std::vector<ParityCheck>& checks) {
  checks.insert(checks.end(),
                {{BackProjection::kName, "insert slices", 1e-5, "slices", InsertSlices},
                 {BasisSlicing::kName, "fit 8 volumes", 1e-5, "images", FitBasis<8>},
                 {BasisSlicing::kName, "fit 24 volumes", 1e-5, "images", FitBasis<24>}});
}

}  // namespace thaw
