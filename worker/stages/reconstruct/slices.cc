#include "worker/stages/reconstruct/slices.h"

namespace thaw::reconstruct {

absl::Status LoadSlices(const Inputs& inputs, const particles::Batch& batch, int begin, int end,
                        const ImageSampler& sampler, Slices& slices) {
  const int64_t each = sampler.frequencies().size();
  slices.entries.resize(end - begin);
  slices.samples.resize((end - begin) * each);
  const auto take = [&](int index, const particles::Particle& particle) {
    const auto samples = std::span(slices.samples).subspan((index - begin) * each, each);
    const float noise = sampler.Sample(particle.image, particle.ctf, particle.pose, samples);
    slices.entries[index - begin] = {particle.pose, particle.half, noise == 0, noise};
  };
  return particles::ForEachParticle(inputs, batch, begin, end, take);
}

}  // namespace thaw::reconstruct
