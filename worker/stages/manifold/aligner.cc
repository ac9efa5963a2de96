#include "worker/stages/manifold/aligner.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "worker/compute/spectrum.h"

namespace thaw::manifold {
namespace {

constexpr int kLeastSize = 32;
// The mask fades in between these thicknesses of the 3D mask, as shares of the box.
constexpr float kMaskBegins = 0.01F, kMaskIsFull = 0.06F;
constexpr float kLeastContrast = 0.45F;  // Of the upper quartile.
// An image is junk if its residual is this many deviations too large, and holds this share of the
// power that the consensus explains. A rare conformation does only the first.
constexpr float kScreenDeviations = 3, kJunkPower = 0.4F;

float Quantile(std::vector<float> values, double share) {
  const auto place = values.begin() + std::lround(share * (values.size() - 1));
  std::ranges::nth_element(values, place);
  return *place;
}

// The consensus is noisy, and holds some junk, so the residuals have a mean.
void Centre(Stack& stack) {
  const int64_t size = stack.frequencies;
  std::vector<float> sums(2 * size), gains(size, 1e-12F);
  for (int i = 0; i < stack.size(); ++i) {
    std::transform(sums.begin(), sums.end(), stack.Filtered(i), sums.begin(), std::plus());
    std::transform(gains.begin(), gains.end(), stack.Gains(i), gains.begin(), std::plus());
  }
  for (int k = 0; k < 2 * size; ++k) sums[k] /= gains[k % size];
  for (int64_t part = 0; part < 2 * stack.size(); ++part) {
    const float *gain = stack.Gains(part / 2), *mean = &sums[part % 2 * size];
#pragma omp simd
    for (int k = 0; k < size; ++k) stack.filtered[part * size + k] -= gain[k] * mean[k];
  }
}

}  // namespace

// The powers are in units of the noise's.
struct Aligner::Fit {
  bool blank = true;
  float contrast = 0, noise = 1, explained = 0, residual = 0;
};

Aligner::Aligner(const Setting& setting, std::vector<Rotation> group)
    : setting_(setting),
      group_(std::move(group)),
      sampler_(setting.SamplerUpTo(setting.view_band)),
      count_(sampler_.frequencies().count),
      size_(std::max(kLeastSize, FastFftSize(2 * setting.view_band + 2))),
      fft_(size_),
      fine_fft_(2 * size_) {
  for (const int shell : ShellsOf(sampler_.frequencies())) {
    noise_.push_back(setting.published ? 1 : setting.noise[shell]);
    const double spread = setting.published ? 1 : std::sqrt(noise_.back() * setting.gain[shell]);
    weights_.push_back(setting.emphasis[shell] / spread);
  }
}

std::vector<float> Aligner::Image(std::span<const float> spectrum) const {
  const SliceFrequencies& frequencies = sampler_.frequencies();
  HalfSpectrum values(size_);
  for (int k = 0; k < count_; ++k) {
    SetValue(values, frequencies.x[k], frequencies.y[k], {spectrum[k], spectrum[count_ + k]});
  }
  return fft_.Inverse(std::move(values));
}

std::vector<float> Aligner::Mask(const Rotation& frame) const {
  const int middle = size_ / 2;
  if (setting_.published && !setting_.focused) {
    std::vector<float> disc(size_ * size_);
    for (int y = 0; y < size_; ++y) {
      for (int x = 0; x < size_; ++x)
        disc[y * size_ + x] = std::hypot(x - middle, y - middle) < middle;
    }
    return disc;
  }
  const SliceFrequencies frequencies(size_, std::min(setting_.band, setting_.view_band), true);
  std::vector<std::complex<float>> slice(frequencies.count);
  CutSlice(setting_.grid(), setting_.mask_spectrum, frequencies, frame, slice);
  HalfSpectrum values(size_);
  for (int k = 0; k < frequencies.count; ++k)
    SetValue(values, frequencies.x[k], frequencies.y[k], slice[k]);
  std::vector<float> mask = fft_.Inverse(std::move(values));
  // A small focus mask is nowhere thick.
  const float scale = std::min(1.0F, std::ranges::max(mask) / (2 * kMaskIsFull));
  for (float& value : mask) {
    value = std::clamp((value / scale - kMaskBegins) / (kMaskIsFull - kMaskBegins), 0.0F, 1.0F);
  }
  return mask;
}

Aligner::Fit Aligner::Subtract(const Rotation& pose, std::span<const SliceSample> samples,
                               std::span<std::complex<float>> residual) const {
  CutSlice(setting_.grid(), setting_.mean, sampler_.frequencies(), pose, residual);
  float product = 0, power = 1e-30F, noise = 1e-30F, explained = 0;
  for (int k = 0; k < count_; ++k) {
    const std::complex<float> model = residual[k] *= samples[k].transfer;
    const float filter = weights_[k] * samples[k].transfer;
    product += (model.real() * samples[k].real + model.imag() * samples[k].imaginary) / noise_[k];
    power += std::norm(model) / noise_[k];
    noise += filter * filter * noise_[k];
    explained += filter * filter * std::norm(model);
  }
  const float contrast = product / power;
  for (int k = 0; k < count_; ++k) {
    residual[k] = (std::complex(samples[k].real, samples[k].imaginary) - contrast * residual[k]) *
                  (weights_[k] * samples[k].transfer);
  }
  return {false, contrast, noise, contrast * contrast * explained / noise};
}

// By way of an image twice as fine, which bilinear interpolation hardly blurs.
void Aligner::Turn(std::span<const std::complex<float>> spectrum, const PlaneMap& map,
                   std::span<const float> mask, float* turned) const {
  const SliceFrequencies& frequencies = sampler_.frequencies();
  HalfSpectrum fine(2 * size_);
  for (int k = 0; k < count_; ++k) SetValue(fine, frequencies.x[k], frequencies.y[k], spectrum[k]);
  std::vector<float> image(mask.size());
  Resample(fine_fft_.Inverse(std::move(fine)), map, image);
  const float scale = 1.0F / image.size();
#pragma omp simd
  for (size_t i = 0; i < image.size(); ++i) image[i] *= mask[i] * scale;
  const HalfSpectrum values = fft_.Forward(image);
  for (int k = 0; k < count_; ++k) {
    const std::complex<float> value = values(frequencies.x[k], frequencies.y[k]);
    turned[k] = value.real();
    turned[count_ + k] = value.imag();
  }
}

std::vector<int> Aligner::Screen(std::span<const Fit> fits) {
  std::vector<int> kept(fits.size());
  std::iota(kept.begin(), kept.end(), 0);
  const auto quantile = [&](float Fit::* member, double share) {
    std::vector<float> values(kept.size());
    std::ranges::transform(kept, values.begin(), [&](int i) { return fits[i].*member; });
    return values.empty() ? 0 : Quantile(std::move(values), share);
  };
  std::erase_if(kept, [&](int i) { return fits[i].blank; });
  const float least = kLeastContrast * quantile(&Fit::contrast, 0.75);
  std::erase_if(kept, [&](int i) { return fits[i].contrast < least; });
  for (int round = 0; round < 2; ++round) {
    // Junk only adds to a residual, so the lower half shows the spread.
    const float median = quantile(&Fit::residual, 0.5);
    const float deviation = median - quantile(&Fit::residual, 0.16);
    std::erase_if(kept, [&](int i) {
      return fits[i].residual - median >
             std::max(kScreenDeviations * deviation, kJunkPower * fits[i].explained);
    });
  }
  return kept;
}

absl::StatusOr<AlignedImages> Aligner::Align(const Inputs& inputs, const particles::Batch& batch,
                                             const Rotation& frame) const {
  const int64_t total = batch.size() * int64_t{count_};
  Stack stack{count_, AlignedVector<float>(2 * total), AlignedVector<float>(total),
              AlignedVector<float>(setting_.published ? total : 0)};
  std::vector<Fit> fits(batch.size());
  const std::vector<float> mask = Mask(frame);
  const auto take = [&](int64_t i, particles::Particle& particle) {
    Ctf& ctf = particle.ctf;
    if (setting_.published) {
      ctf.defocus_u_angstrom = std::midpoint(ctf.defocus_u_angstrom, ctf.defocus_v_angstrom);
      ctf.defocus_v_angstrom = ctf.defocus_u_angstrom;
    }
    AlignedVector<SliceSample> samples(sampler_.frequencies().size());
    if (sampler_.Sample(particle.image, ctf, particle.pose, samples) == 0) return;
    const Rotation pose = RotationOf(particle.pose);
    std::vector<std::complex<float>> spectrum(count_);
    for (int k = 0; k < count_; ++k) {
      spectrum[k] = std::complex(samples[k].real, samples[k].imaginary) * weights_[k];
      // In the image's own frame. Over a window of images, astigmatism averages out.
      stack.gains[i * count_ + k] = samples[k].transfer * samples[k].transfer;
    }
    Fit& fit = fits[i] =
        setting_.published ? Fit{.blank = false} : Subtract(pose, samples, spectrum);
    float* own = &stack.filtered[2 * i * count_];
    Turn(spectrum, PlaneMap::Between(frame, NearestMate(pose, frame.z, group_)), mask, own);
    const float power = std::transform_reduce(own, own + 2 * count_, own, 1e-30F);
    if (!setting_.published) fit.residual = power / fit.noise;
    for (int k = 0; k < count_ && setting_.published; ++k) {
      stack.power[i * count_ + k] = (own[k] * own[k] + own[count_ + k] * own[count_ + k]) / power;
      for (const int part : {k, count_ + k}) own[part] *= samples[k].transfer / std::sqrt(power);
    }
  };
  THAW_RETURN_IF_ERROR(particles::ForEachParticle(inputs, batch, take));

  const std::vector<int> kept = Screen(fits);
  AlignedImages images{stack.Among(kept)};
  for (const int i : kept) {
    images.rows.push_back(batch.row_numbers[i]);
    images.contrast += fits[i].contrast / kept.size();
  }
  if (!setting_.published) Centre(images.stack);
  return images;
}

std::vector<float> Aligner::Frames(std::span<const float> spectra, const AlignedImages& images,
                                   const Rotation& frame) const {
  std::vector<float> factors(count_, setting_.sign), backdrop(2 * count_);
  if (!setting_.published) {
    std::vector<std::complex<float>> slice(count_);
    CutSlice(setting_.grid(), setting_.mean, sampler_.frequencies(), frame, slice);
    const std::vector<int> shells = ShellsOf(sampler_.frequencies());
    for (int k = 0; k < count_; ++k) {
      const float taper = setting_.sign / (1 + std::pow(1.2 * shells[k] / setting_.view_band, 8));
      const float gain = Nlsa::Window(images.stack.size()) * setting_.gain[shells[k]];
      const std::complex<float> mean =
          slice[k] * (taper * images.contrast * gain / (gain + Nlsa::kWienerConstant));
      factors[k] = taper / weights_[k];
      backdrop[k] = mean.real();
      backdrop[count_ + k] = mean.imag();
    }
  }
  std::vector<float> frames, spectrum(2 * count_);
  for (size_t first = 0; first < spectra.size(); first += spectrum.size()) {
    for (int k = 0; k < count_; ++k) {
      for (const int part : {k, count_ + k})
        spectrum[part] = backdrop[part] + factors[k] * spectra[first + part];
    }
    const std::vector<float> image = Image(spectrum);
    frames.insert(frames.end(), image.begin(), image.end());
  }
  return frames;
}

}  // namespace thaw::manifold
