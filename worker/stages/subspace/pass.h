#pragma once

// Comparing particles with a basis.

#include <memory>
#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "worker/compute/basis_slicer.h"
#include "worker/compute/volume_fft.h"
#include "worker/stages/reconstruct/slices.h"
#include "worker/stages/stage.h"
#include "worker/stages/subspace/model.h"

namespace thaw::subspace {

using reconstruct::Slices;

inline int SquareOf(const SliceFrequencies& frequencies, int i) {
  return frequencies.x[i] * frequencies.x[i] + frequencies.y[i] * frequencies.y[i];
}

// At most `count` rows, evenly spread.
particles::Batch Thinned(const particles::Batch& batch, int count);

// Leaves out zero frequency, which the normalisation of images has made arbitrary.
ImageSampler SamplerFor(const Frame& frame);

// Calls take(first, slices) for one load of the batch after another, and reports progress if asked.
absl::Status ForEachLoad(const TaskContext& context, const particles::Batch& batch,
                         const ImageSampler& sampler, bool show_progress,
                         absl::FunctionRef<absl::Status(int first, const Slices&)> take);

// A basis, ready on the device. Slices must come from SamplerFor(basis.frame).
class Pass {
 public:
  static absl::StatusOr<Pass> Start(const Device& device, const Basis& basis);

  int columns() const { return columns_; }
  const SliceFrequencies& frequencies() const { return frequencies_; }

  // For each particle in turn, as in compute/basis_slicer.h, with its pose turned to this mate.
  absl::StatusOr<std::vector<float>> Products(const Slices& slices,
                                              const std::optional<Rotation>& mate = {});

  absl::Status Add(const Slices& slices);
  absl::StatusOr<PassSums> Finish();

 private:
  explicit Pass(const Basis& basis);

  int columns_;
  double contrast_variance_;
  SliceFrequencies frequencies_;
  VolumeFft fft_;
  std::vector<float> whitening_;
  std::unique_ptr<BasisSlicer> slicer_;
  PassSums sums_;
};

// Reads the batch of one half set at the widest frame. `weights` are for the coverage, if not 1.
struct Survey {
  std::vector<float> coverage;  // As in Setting, before it is raised.
  std::vector<float> power;     // Of the images, as Basis::noise.
};
absl::StatusOr<Survey> SurveyParticles(const TaskContext& context, const particles::Batch& batch,
                                       const Frame& widest, std::span<const float> weights = {});

}  // namespace thaw::subspace
