#include "worker/stages/manifold/setting.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "worker/compute/spectrum.h"
#include "worker/imaging/map_filters.h"

namespace thaw::manifold {
namespace {

constexpr int kUsualSize = 64, kLargestSize = 128;
constexpr int kLeastBand = 6;
// A part that moves by a thirtieth of the box changes the transform fully from here up.
constexpr double kFullChangeFrequency = 8;
constexpr double kKeptInformation = 0.95;
constexpr double kLeastViewSignal = 0.03;  // Of the best shell's.
// The published filter halves the power at half of Nyquist, and leaves little 30% beyond.
constexpr double kPublishedCutoff = 0.25, kPublishedReach = 1.3;
constexpr int kLargestPublishedBand = 62;

VolumeSpectrum SpectrumOf(const Volume& map, int band, float factor) {
  const int period = map.size * Setting::kPadding;
  VolumeSpectrum spectrum = VolumeFft::ForSlices(map.size, period, band).Forward(map.values);
  for (std::complex<float>& value : spectrum) value *= factor;
  return spectrum;
}

// Sets the noise and the gain, and returns the signal's power in the images, by shell.
std::vector<double> MeasureShells(const Slices& slices, const SliceFrequencies& frequencies,
                                  Setting& setting) {
  const std::vector<int> shells = ShellsOf(frequencies);
  std::vector<double> signal(setting.band + 1), counts(signal.size(), 1e-9);
  setting.noise = setting.gain = signal;
  std::vector<std::complex<float>> slice(frequencies.count);
  for (int64_t i = 0; i < slices.size(); ++i) {
    if (slices.entries[i].blank) continue;
    const SliceSample* image = &slices.samples[i * frequencies.size()];
    CutSlice(setting.grid(), setting.mean, frequencies, RotationOf(slices.entries[i].pose), slice);
    double product = 0, power = 1e-30;
    for (int k = 0; k < frequencies.count; ++k) {
      slice[k] *= image[k].transfer;
      product += slice[k].real() * image[k].real + slice[k].imag() * image[k].imaginary;
      power += std::norm(slice[k]);
    }
    const float contrast = product / power;
    for (int k = 0; k < frequencies.count; ++k) {
      setting.noise[shells[k]] +=
          std::norm(std::complex(image[k].real, image[k].imaginary) - contrast * slice[k]);
      setting.gain[shells[k]] += image[k].transfer * image[k].transfer;
      signal[shells[k]] += std::norm(slice[k]);
      ++counts[shells[k]];
    }
  }
  for (std::vector<double>* sums : {&setting.noise, &setting.gain, &signal}) {
    for (size_t shell = 0; shell < counts.size(); ++shell) {
      (*sums)[shell] = (*sums)[shell] / counts[shell] + 1e-12;
    }
    (*sums)[0] = (*sums)[1];
  }
  return signal;
}

// Narrows the bands to where a motion would show, going by the molecule's own spectrum.
void ChooseBands(std::vector<double> signal, Setting& setting) {
  std::vector<double> information(signal.size());
  for (size_t shell = 1; shell < signal.size(); ++shell) {
    signal[shell] *= -std::expm1(-std::pow(shell / kFullChangeFrequency, 2)) / setting.noise[shell];
    information[shell] = information[shell - 1] + shell * signal[shell];
  }
  signal[0] = 0;
  const double best = std::ranges::max(signal);
  const int enough = std::ranges::lower_bound(information, kKeptInformation * information.back()) -
                     information.begin();
  const int least = std::min(kLeastBand, setting.band);
  setting.view_band = setting.band = std::max(least, enough);
  while (setting.view_band > least && signal[setting.view_band] < kLeastViewSignal * best) {
    --setting.view_band;
  }
  for (size_t shell = 0; shell < signal.size(); ++shell) {
    setting.emphasis[shell] = std::max(0.25, std::sqrt(1.25 / (1 + best / 4 / signal[shell])));
  }
}

}  // namespace

int ConsensusSize(int box_pixels, int band) {
  return std::min(box_pixels / 2 * 2, std::clamp(2 * band + 4, kUsualSize, kLargestSize));
}

absl::Status Calibrate(const Inputs& inputs, const particles::Batch& sample,
                       const Volume& consensus, Setting& setting) {
  const int asked = setting.view_band, reach = consensus.size / 2 - 2;
  const float to_images = setting.sign * std::pow(setting.box_pixels, 3);
  if (setting.published) {
    const double cutoff = asked > 0 ? asked : kPublishedCutoff * setting.box_pixels;
    setting.view_band = std::min<int>(
        kPublishedReach * cutoff, std::min(kLargestPublishedBand, (setting.box_pixels - 1) / 2));
    for (int shell = 0; shell <= setting.view_band; ++shell) {
      setting.emphasis.push_back(1 / std::sqrt(1 + std::pow(shell / cutoff, 16)));
    }
    setting.band = reach;
  } else {
    setting.view_band = setting.band = asked > 0 ? std::min(asked, reach) : reach;
    setting.emphasis.assign(setting.band + 1, 1);
  }
  setting.mean = SpectrumOf(consensus, setting.band, to_images);
  const ImageSampler sampler = setting.SamplerUpTo(setting.band);
  Slices slices;
  THAW_RETURN_IF_ERROR(LoadSlices(inputs, sample, 0, sample.size(), sampler, slices));
  std::vector<double> signal = MeasureShells(slices, sampler.frequencies(), setting);
  if (asked == 0 && !setting.published) {
    ChooseBands(std::move(signal), setting);
    setting.mean = SpectrumOf(consensus, setting.band, to_images);
  }

  setting.mask = setting.focused ? Resampled(setting.mask, consensus.size) : SolventMask(consensus);
  if (std::ranges::max(setting.mask.values) < 0.5) {
    setting.mask = SphereMask(consensus.size, consensus.voxel_angstrom);
  }
  setting.mask_spectrum = SpectrumOf(setting.mask, setting.band, 1);
  return absl::OkStatus();
}

void CutSlice(const SliceGrid& grid, const VolumeSpectrum& spectrum,
              const SliceFrequencies& frequencies, const Rotation& rotation,
              std::span<std::complex<float>> slice) {
  const int row = grid.side(), plane = grid.plane();
  for (int k = 0; k < frequencies.count; ++k) {
    const Stencil stencil(grid, rotation, frequencies.x[k], frequencies.y[k]);
    const auto mix = [](std::complex<float> a, std::complex<float> b, float t) {
      return a + (b - a) * t;
    };
    const auto along_x = [&](int offset) {
      const std::complex<float>* pair = &spectrum[stencil.first + offset];
      return mix(pair[0], pair[1], stencil.fraction.x);
    };
    const std::complex<float> value =
        mix(mix(along_x(0), along_x(row), stencil.fraction.y),
            mix(along_x(plane), along_x(plane + row), stencil.fraction.y), stencil.fraction.z);
    slice[k] = {value.real(), stencil.sign * value.imag()};
  }
}

std::vector<int> ShellsOf(const SliceFrequencies& frequencies) {
  std::vector<int> shells(frequencies.count);
  for (int k = 0; k < frequencies.count; ++k)
    shells[k] = ShellOf(frequencies.x[k], frequencies.y[k]);
  return shells;
}

}  // namespace thaw::manifold
