#include "worker/stages/reconstruct/slices.h"

#include <algorithm>

namespace thaw::reconstruct {

int SlicesPerLoad(const SliceFrequencies& frequencies) {
  constexpr int kSamples = 1 << 22;  // 64 MB.
  return std::clamp(kSamples / frequencies.size(), 256, 2048);
}

absl::Status LoadSlices(const Inputs& inputs, const particles::Batch& batch, int begin, int end,
                        const ImageSampler& sampler, Slices& slices) {
  const int64_t each = sampler.frequencies().size();
  slices.entries.resize(end - begin);
  slices.samples.resize((end - begin) * each);
  const auto take = [&](int index, const particles::Particle& particle) {
    const auto samples = std::span(slices.samples).subspan((index - begin) * each, each);
    const bool usable = sampler.Sample(particle.image, particle.ctf, particle.pose, samples);
    slices.entries[index - begin] = {particle.pose, particle.half, !usable};
  };
  return particles::ForEachParticle(inputs, batch, begin, end, take);
}

}  // namespace thaw::reconstruct
