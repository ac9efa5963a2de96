#include "worker/stages/alignment/noise.h"

#include <algorithm>

#include "worker/compute/slice_samples.h"
#include "worker/compute/spectrum.h"

namespace thaw::alignment {
namespace {

constexpr int kMeasuredParticles = 1000;
// Where the signal is nearly all of the power, the difference of two estimates means little.
constexpr double kLeastNoiseShare = 0.25;
// Below this share of the strongest shell, images have been filtered to nothing.
constexpr double kFaintestPower = 1e-5;

}  // namespace

std::vector<double> ImagePower::Noise(std::span<const double> signal) const {
  std::vector<double> noise = power;
  for (size_t shell = 1; shell < std::min(noise.size(), signal.size()); ++shell) {
    noise[shell] = std::max(power[shell] - ctf_squared[shell] * signal[shell],
                            kLeastNoiseShare * power[shell]);
  }
  noise[0] = noise[1];
  return noise;
}

double ImagePower::InformativeBand(std::span<const double> signal, double share) const {
  const std::vector<double> noise = Noise(signal);
  std::vector<double> below(std::min(noise.size(), signal.size()));
  for (size_t shell = 1; shell < below.size(); ++shell) {
    below[shell] =
        below[shell - 1] + std::pow(shell, 3) * signal[shell] * ctf_squared[shell] / noise[shell];
  }
  return std::ranges::lower_bound(below, share * below.back()) - below.begin() + 0.5;
}

absl::StatusOr<ImagePower> MeasurePower(const Inputs& inputs, const particles::ParticleSet& set) {
  std::mt19937_64 random;
  const particles::Batch batch = particles::MakeBatch(
      set, particles::Draw(particles::AllRows(set.table), kMeasuredParticles, random));
  const int box = set.box_pixels, shells = box / 2 + 1;
  const ImageSampler sampler({box, box / 2.0, /*with_zero=*/false}, set.pixel_angstrom,
                             ImageSampler::Scale::kUnitNoise);
  const SliceFrequencies& frequencies = sampler.frequencies();
  std::vector<int> shell_of(frequencies.count), counts(shells);
  std::vector<int> outer;
  for (int i = 0; i < frequencies.count; ++i) {
    shell_of[i] = std::min(shells - 1, ShellOf(frequencies.x[i], frequencies.y[i]));
    ++counts[shell_of[i]];
    if (MeasuresNoise(frequencies.x[i], frequencies.y[i], box)) outer.push_back(i);
  }

  std::vector<ImagePower> each(batch.size());
  THAW_RETURN_IF_ERROR(
      particles::ForEachParticle(inputs, batch, [&](int index, particles::Particle& particle) {
        std::vector<SliceSample> samples(frequencies.size());
        if (sampler.Sample(particle.image, particle.ctf, {}, samples) == 0) return;
        ImagePower& own = each[index] = {std::vector<double>(shells), std::vector<double>(shells)};
        const auto power = [&](int i) {
          return std::norm(std::complex(samples[i].real, samples[i].imaginary));
        };
        for (int i = 0; i < frequencies.count; ++i) {
          own.power[shell_of[i]] += power(i);
          own.ctf_squared[shell_of[i]] += samples[i].transfer * samples[i].transfer;
        }
        for (const int i : outer) own.level += power(i) / outer.size();
      }));
  std::erase_if(each, [](const ImagePower& one) { return one.power.empty(); });
  if (each.empty()) return io::BadInput(set.file, "every particle image examined is blank");

  ImagePower mean{std::vector<double>(shells), std::vector<double>(shells)};
  for (const ImagePower& one : each) {
    mean.level += one.level / each.size();
    for (int shell = 1; shell < shells; ++shell) {
      const double terms = std::max<double>(1, each.size() * counts[shell]);
      mean.power[shell] += one.power[shell] / terms;
      mean.ctf_squared[shell] += one.ctf_squared[shell] / terms;
    }
  }
  const double floor = kFaintestPower * std::ranges::max(mean.power);
  for (double& power : mean.power) power = std::max(power, floor);
  return mean;
}

}  // namespace thaw::alignment
