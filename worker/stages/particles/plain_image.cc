#include "worker/stages/particles/plain_image.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <utility>

namespace thaw::particles {
namespace {

// A distortion below this moves the edge of a 256-pixel box by a fortieth of a pixel.
constexpr double kNegligibleDistortion = 2e-4;

// The transform of the image, padded to twice its size, is interpolated with the "exponential of a
// semicircle" kernel (Barnett, Magland and af Klinteberg, SIAM J. Sci. Comput. 41, 2019).
constexpr int kTaps = 4;
constexpr int kKernelSteps = 2048;  // Between two frequencies.

double Kernel(double offset) {
  const double z = 2 * offset / kTaps;
  return std::exp(2.3 * kTaps * (std::sqrt(std::max(0.0, 1 - z * z)) - 1));
}

double KernelTransform(double cycles) {
  constexpr int kPoints = 32;
  double sum = 0;
  for (int i = 0; i < kPoints; ++i) {
    const double offset = (i + 0.5) / kPoints * kTaps / 2;
    sum += Kernel(offset) * std::cos(2 * kPi * offset * cycles);
  }
  return sum * kTaps / kPoints;
}

// For a position s / kKernelSteps past the second tap.
const std::vector<std::array<float, kTaps>>& KernelTable() {
  static const auto table = [] {
    std::vector<std::array<float, kTaps>> weights(kKernelSteps);
    for (int step = 0; step < kKernelSteps; ++step) {
      for (int tap = 0; tap < kTaps; ++tap)
        weights[step][tap] = Kernel(tap - 1 - (step + 0.5) / kKernelSteps);
    }
    return weights;
  }();
  return table;
}

// Calls visit(index, x, y), with the frequency in cycles per box.
template <typename Visit>
void ForEachFrequency(int size, const Visit& visit) {
  for (int row = 0, index = 0; row < size; ++row) {
    for (int x = 0; x <= size / 2; ++x) visit(index++, x, row <= size / 2 ? row : row - size);
  }
}

// A premultiplied image is c²·signal + c·noise, and division by c would restore it but for the
// zeros. If it was cropped afterwards, c² is smoothed to (c² + δ) / (1 + 2δ) wherever the rings are
// fine. The power near the zeros tells δ, and multiplying by c over the smoothed c² gives c·signal
// again, without ever amplifying much.
void DivideByCtf(const std::vector<float>& ctf, HalfSpectrum& spectrum) {
  constexpr float kNearZero = 0.1;
  constexpr double kLeastDelta = 1e-3;
  constexpr double kLargestDelta = 10;
  struct Band {
    std::array<double, 2> count{}, square{}, power{};  // Away from the zeros, and near them.
  };
  std::array<Band, 6> bands;
  const float per_band = 2.0F * bands.size() / spectrum.size;
  const auto band_of = [&](int x, int y) {
    return std::min<int>(bands.size() - 1, per_band * std::sqrt(static_cast<float>(x * x + y * y)));
  };
  double mean_square = 0;
  ForEachFrequency(spectrum.size, [&](int i, int x, int y) {
    const float square = ctf[i] * ctf[i];
    Band& band = bands[band_of(x, y)];
    const int side = square < kNearZero ? 1 : 0;
    ++band.count[side];
    band.square[side] += square;
    band.power[side] += std::norm(spectrum.values[i]);
    mean_square += square / ctf.size();
  });
  std::array<float, bands.size()> deltas;
  std::ranges::transform(bands, deltas.begin(), [&](const Band& band) {
    const double ratio = band.power[1] / band.count[1] / (band.power[0] / band.count[0]);
    const double delta =
        (ratio * band.square[0] / band.count[0] - band.square[1] / band.count[1]) / (1 - ratio);
    return ratio >= 1            ? kLargestDelta
           : delta > kLeastDelta ? std::min(delta, kLargestDelta)
                                 : kLeastDelta;
  });
  deltas[0] = kLeastDelta;                    // Its rings are broad, and its signal would mislead.
  const float gain = std::sqrt(mean_square);  // Keeps the variance of the noise.
  ForEachFrequency(spectrum.size, [&](int i, int x, int y) {
    const float delta = deltas[band_of(x, y)];
    spectrum.values[i] *= gain * ctf[i] * (1 + 2 * delta) / (ctf[i] * ctf[i] + delta);
  });
}

}  // namespace

ImageRestorer::ImageRestorer(const io::OpticsGroup& group, int stored_box_pixels, int box_pixels,
                             double pixel_angstrom)
    : group_(group),
      even_(io::ZernikeSum::Even(group.aberrations)),
      stored_box_(stored_box_pixels),
      box_(box_pixels),
      pixel_angstrom_(pixel_angstrom) {
  const io::Matrix2& m = group.aberrations.magnification;
  const bool distorted = std::max({std::abs(m[0] - 1), std::abs(m[1]), std::abs(m[2]),
                                   std::abs(m[3] - 1)}) > kNegligibleDistortion;
  only_crops_ = !distorted && stored_box_ > box_ &&
                io::Agree(box_ * pixel_angstrom, stored_box_ * group.pixel_angstrom);
  resamples_ = !only_crops_ && (distorted || stored_box_ != box_ ||
                                !io::Agree(pixel_angstrom, group.pixel_angstrom));
  const io::ZernikeSum odd = io::ZernikeSum::Odd(group.aberrations);
  const bool filtered = group.filter != io::CtfFilter::kNone;
  if (only_crops_ || resamples_ || filtered || !odd.empty()) fft_.emplace(box_);
  if (only_crops_ || (resamples_ && filtered)) stored_fft_.emplace(stored_box_);
  if (resamples_) {
    // What lies outside the new box would wrap round into it.
    const double reach = box_ * pixel_angstrom / group.pixel_angstrom / 2;
    padded_box_ = FastFftSize(2 * std::min<double>(stored_box_, 2 * reach));
    padded_fft_.emplace(padded_box_);
    for (int i = 0; i < stored_box_; ++i) {
      const int x = i - stored_box_ / 2;
      const bool inside = x > -reach - 0.25 && x < reach - 0.25;
      window_.push_back(inside ? std::sqrt(group.pixel_angstrom / pixel_angstrom) /
                                     KernelTransform(1.0 * x / padded_box_)
                               : 0);
    }
  }
  if (odd.empty()) return;
  const double step = 1 / (box_ * pixel_angstrom);
  ForEachFrequency(box_, [&](int, int x, int y) {
    unphase_.push_back(std::polar<float>(1, -odd(x * step, y * step)));
  });
}

void ImageRestorer::Restore(const Ctf& ctf, std::vector<float>& image) const {
  if (!fft_) return;
  // Without its mean an image has no step at its edge, and a blank one stays exactly blank.
  const float mean =
      std::reduce(image.begin(), image.end(), 0.0, std::plus<double>()) / image.size();
  for (float& value : image) value -= mean;
  const bool filtered = group_.filter != io::CtfFilter::kNone;
  float scale = 1.0F / (box_ * box_);
  if (resamples_ && filtered) {
    HalfSpectrum stored = stored_fft_->Forward(image);
    UndoFilter(ctf, stored);
    image = stored_fft_->Inverse(std::move(stored));
    scale /= stored_box_ * stored_box_;
  }
  HalfSpectrum spectrum =
      resamples_ ? Resample(image) : (only_crops_ ? stored_fft_ : fft_)->Forward(image);
  if (!resamples_ && filtered) UndoFilter(ctf, spectrum);
  if (only_crops_) spectrum = Cropped(spectrum);
  for (size_t i = 0; i < unphase_.size(); ++i) spectrum.values[i] *= unphase_[i];
  image = fft_->Inverse(std::move(spectrum));
  for (float& value : image) value = scale * value + mean;
}

void ImageRestorer::UndoFilter(const Ctf& ctf, HalfSpectrum& spectrum) const {
  const CtfFunction transfer(ctf);
  const io::Matrix2& m = group_.aberrations.magnification;
  const double step = 1 / (stored_box_ * group_.pixel_angstrom);
  const auto phase = [&](int x, int y) {
    return transfer.Phase<float>((m[0] * x + m[1] * y) * step, (m[2] * x + m[3] * y) * step);
  };
  if (group_.filter == io::CtfFilter::kPhaseFlipped) {
    ForEachFrequency(stored_box_, [&](int i, int x, int y) {
      if (std::lrint(phase(x, y) / kPi - 0.5) % 2 != 0) spectrum.values[i] *= -1;
    });
    return;
  }
  std::vector<float> sines(spectrum.values.size());
  ForEachFrequency(stored_box_, [&](int i, int x, int y) { sines[i] = std::sin(phase(x, y)); });
  DivideByCtf(sines, spectrum);
}

HalfSpectrum ImageRestorer::Cropped(const HalfSpectrum& stored) const {
  const float gain = 1.0F * box_ / stored_box_;
  HalfSpectrum spectrum(box_);
  ForEachFrequency(box_, [&](int i, int x, int y) { spectrum.values[i] = gain * stored(x, y); });
  return spectrum;
}

HalfSpectrum ImageRestorer::Resample(const std::vector<float>& image) const {
  const int size = padded_box_;
  const auto wrap = [size](int i) { return (i % size + size) % size; };
  AlignedVector<float> padded(size * size);
  const int centre = stored_box_ / 2;
  const int first = std::max(0, centre - size / 2);
  const int end = std::min(stored_box_, centre + size / 2);
  for (int y = first; y < end; ++y) {
    const float* from = &image[y * stored_box_];
    float* to = &padded[wrap(y - centre) * size];
    for (int x = first; x < centre; ++x) to[size + x - centre] = from[x] * window_[x] * window_[y];
    for (int x = centre; x < end; ++x) to[x - centre] = from[x] * window_[x] * window_[y];
  }
  const HalfSpectrum fine = padded_fft_->ForwardAboutCorner(std::move(padded));

  const io::Matrix2 m = io::Inverse(group_.aberrations.magnification);
  const double unit = kKernelSteps * size * group_.pixel_angstrom / (box_ * pixel_angstrom_);
  const auto& kernel = KernelTable();
  const int columns = size / 2 + 1;
  HalfSpectrum spectrum(box_);
  ForEachFrequency(box_, [&](int index, int x, int y) {
    // In steps, from a whole number of periods away so that they are positive.
    const int64_t period = int64_t{kKernelSteps} * size;
    const uint64_t u = (m[0] * x + m[1] * y) * unit + 4 * period;
    const uint64_t v = (m[2] * x + m[3] * y) * unit + 4 * period;
    const auto& along = kernel[u % kKernelSteps];
    const auto& across = kernel[v % kKernelSteps];
    const int left = static_cast<int>(u / kKernelSteps - 1) % size;
    int row = static_cast<int>(v / kKernelSteps - 1) % size;
    std::complex<float> sum;
    for (int j = 0; j < kTaps; ++j, row = row + 1 == size ? 0 : row + 1) {
      std::complex<float> line;
      if (left + kTaps <= columns) {
#pragma GCC unroll 4
        for (int i = 0; i < kTaps; ++i) line += along[i] * fine.values[row * columns + left + i];
      } else {
        for (int i = 0; i < kTaps; ++i) {
          const int column = (left + i) % size;
          line += along[i] *
                  (column < columns ? fine(column, row) : std::conj(fine(size - column, -row)));
        }
      }
      sum += across[j] * line;
    }
    spectrum.values[index] = sum;
  });
  return spectrum;
}

}  // namespace thaw::particles
