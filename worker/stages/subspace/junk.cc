#include "worker/stages/subspace/junk.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <numeric>

#include "worker/imaging/map_filters.h"

namespace thaw::subspace {
namespace {

// Both axes of the grid start with zero, and then rise geometrically.
constexpr int kContrasts = 18, kExcesses = 13, kCells = kContrasts * kExcesses;
constexpr double kFirstContrast = 0.2, kContrastRatio = 1.2;
constexpr double kFirstExcess = 0.25;
constexpr double kJunkExcess = 0.5;
constexpr size_t kImagesToLearnFrom = 6000;
constexpr int kJunkSteps = 60;
constexpr double kLeastJunkGain = 20;  // In nats, over the best fit without junk.

struct Cell {
  double contrast = 0, excess = 0;
  bool is_junk = true;
};

const std::array<Cell, kCells>& Cells() {
  static const auto cells = [] {
    std::array<Cell, kCells> all;
    for (int i = 0; i < kCells; ++i) {
      const int row = i / kExcesses, column = i % kExcesses;
      const double a = row == 0 ? 0 : kFirstContrast * std::pow(kContrastRatio, row - 1);
      const double excess =
          column == 0 ? 0 : kFirstExcess * std::pow(std::numbers::sqrt2, column - 1);
      all[i] = {a, excess, excess >= kJunkExcess * a * a};
    }
    return all;
  }();
  return cells;
}

using CellLikelihoods = std::array<float, kCells>;

// Over the largest.
CellLikelihoods LikelihoodsOf(const JunkEvidence& image, const JunkModel& model) {
  constexpr float kLeastLog = -30;  // No one image is believed beyond this.
  CellLikelihoods values;
  for (int column = 0; column < kExcesses; ++column) {
    const double excess = Cells()[column].excess;
    const double deviation =
        std::log(image.leftover / (model.typical_leftover + excess * image.leftover_per_excess)) /
        model.spread;
    const double noise = (1 + excess * image.variance_per_excess) / image.precision;
    for (int i = column; i < kCells; i += kExcesses) {
      const double a = Cells()[i].contrast;
      const double variance = noise + std::pow((kContrastRatio - 1) / 2 * a, 2);
      values[i] = -0.5 * (deviation * deviation + std::pow(image.contrast - a, 2) / variance +
                          std::log(variance));
    }
  }
  const float largest = std::ranges::max(values);
  for (float& value : values) value = std::exp(std::max(value - largest, kLeastLog));
  return values;
}

// Starts with this share of junk, and returns the log likelihood.
double FitShares(std::span<const CellLikelihoods> images, double junk,
                 std::vector<double>& shares) {
  // What has no excess starts with most of its class, since the others can stand in for it.
  const auto start = [](const Cell& cell) { return cell.excess > 0 ? 1 : cell.is_junk ? 40 : 10; };
  std::array<double, 2> totals{};
  for (const Cell& cell : Cells()) totals[cell.is_junk] += start(cell);
  shares.clear();
  for (const Cell& cell : Cells())
    shares.push_back((cell.is_junk ? junk : 1 - junk) * start(cell) / totals[cell.is_junk]);

  double log_likelihood = 0;
  for (int step = 0; step < kJunkSteps; ++step) {
    CellLikelihoods now{}, sums{};
    std::ranges::copy(shares, now.begin());
    log_likelihood = 0;
    for (const CellLikelihoods& image : images) {
      float total = 0;
#pragma omp simd reduction(+ : total)
      for (int i = 0; i < kCells; ++i) total += now[i] * image[i];
      log_likelihood += std::log(total);
#pragma omp simd
      for (int i = 0; i < kCells; ++i) sums[i] += image[i] * (1 / total);
    }
    for (int i = 0; i < kCells; ++i) {
      if (shares[i] > 0) shares[i] = std::max(shares[i] * sums[i] / images.size(), 1e-9);
    }
  }
  return log_likelihood;
}

// By the lower half, which junk hardly reaches.
void FindTypical(std::vector<float> leftovers, JunkModel& model) {
  std::ranges::sort(leftovers);
  model.typical_leftover = leftovers[leftovers.size() / 2];
  model.spread = std::max(0.05, std::log(model.typical_leftover / leftovers[leftovers.size() / 6]));
}

}  // namespace

JunkGauge JunkGauge::For(const Frame& frame, Map mean, const Survey& survey, const Slices& slices) {
  const int last = frame.band();
  const std::vector<float>& power = survey.power;
  const VolumeFft fft(frame.size, frame.size / 2 - 1);
  // The mean's power counts as far as views pass through it.
  VolumeSpectrum spectrum = fft.Forward(mean), seen(spectrum.size());
  for (size_t i = 0; i < seen.size(); ++i) spectrum[i] *= seen[i] = std::sqrt(survey.coverage[i]);
  std::vector<double> shells = ShellProducts(fft.grid(), spectrum, spectrum, last);
  const std::vector<double> voxels = ShellProducts(fft.grid(), seen, seen, last);
  const ImageSampler sampler = SamplerFor(frame);
  const SliceFrequencies& frequencies = sampler.frequencies();
  std::vector<double> transfers(last + 1), powers(last + 1), counts(last + 1);
  for (int j = 0; j < frequencies.count; ++j) {
    const int shell = std::lrint(std::sqrt(SquareOf(frequencies, j)));
    for (int i = 0; i < slices.size(); ++i)
      transfers[shell] += std::pow(slices.samples[i * frequencies.size() + j].transfer, 2);
    powers[shell] += power[SquareOf(frequencies, j)];
    ++counts[shell];
  }
  // The share of the images' power that is the mean's.
  constexpr double kMostSignal = 0.95;
  std::vector<float> gains(frame.size / 2 + 1);
  for (int shell = 1; shell <= last; ++shell) {
    shells[shell] /= voxels[shell] + 1e-30;
    gains[shell] =
        std::min(kMostSignal, shells[shell] * transfers[shell] / slices.size() / powers[shell]);
  }

  JunkGauge gauge{{frame, std::vector(BasisGrid::kColumnMultiple, Map(mean.size())), 1, power},
                  std::vector<float>(power.size()),
                  std::vector<float>(power.size())};
  for (int square = 1; square <= last * last; ++square) {
    const int shell = std::lrint(std::sqrt(square));
    gauge.basis.noise[square] *= 1 - gains[shell];
    gauge.emphasis[square] = gains[shell];
    gauge.signal[square] = 2 * shells[shell] / gauge.basis.noise[square];
  }
  gauge.basis.columns[1] = FilteredByShell({frame.size, 1, mean}, gains).values;
  gauge.basis.columns[0] = std::move(mean);
  return gauge;
}

absl::StatusOr<std::vector<JunkEvidence>> MeasureJunk(const JunkGauge& gauge, Pass& pass,
                                                      const Slices& slices) {
  const int k = pass.columns();
  THAW_ASSIGN_OR_RETURN(const std::vector<float> products, pass.Products(slices));
  const SliceFrequencies& frequencies = pass.frequencies();
  std::vector<float> weights(frequencies.count), emphasis(weights), signal(weights);
  for (int j = 0; j < frequencies.count; ++j) {
    const int square = SquareOf(frequencies, j);
    emphasis[j] = gauge.emphasis[square];
    weights[j] = emphasis[j] * 2 / gauge.basis.noise[square];
    signal[j] = gauge.signal[square];
  }
  std::vector<JunkEvidence> evidence(slices.size());
#pragma omp parallel for
  for (int i = 0; i < slices.size(); ++i) {
    const float* own = &products[i * (k + 1) * k];
    if (slices.entries[i].blank || own[0] <= 0) continue;
    float power = 0, emphasised = 0, energy = 0, squares = 0;
    for (int j = 0; j < frequencies.count; ++j) {
      const SliceSample& sample = slices.samples[i * frequencies.size() + j];
      const float expected = signal[j] * sample.transfer * sample.transfer;
      power += weights[j] * (sample.real * sample.real + sample.imaginary * sample.imaginary);
      emphasised += emphasis[j] * expected;
      energy += expected;
      squares += expected * expected;
    }
    const float a = own[k * k] / own[0];
    // The two columns are interpolated apart, so a perfect fit may come out below zero.
    const float leftover = std::max(power - 2 * a * own[k * k + 1] + a * a * own[1], 0.02F * power);
    if (leftover > 0) evidence[i] = {a, own[0], leftover, emphasised, squares / energy / 2};
  }
  return evidence;
}

JunkModel JunkModel::Learn(std::span<const JunkEvidence> images) {
  std::vector<JunkEvidence> sample;
  for (size_t i = 0; i < images.size(); i += images.size() / kImagesToLearnFrom + 1) {
    if (images[i].precision > 0) sample.push_back(images[i]);
  }
  JunkModel model;
  std::vector<CellLikelihoods> likelihoods(sample.size());
  double with_junk = 0;
  // The second round knows better which particles are typical.
  for (int round = 0; round < 2; ++round) {
    std::vector<float> leftovers;
    for (const JunkEvidence& image : sample) {
      if (round == 0 || !model.Judge(image).is_junk()) leftovers.push_back(image.leftover);
    }
    // A consensus that most images do not show says nothing about which are junk.
    if (std::ssize(leftovers) <= std::ssize(sample) / 4) return {};
    FindTypical(std::move(leftovers), model);
#pragma omp parallel for
    for (size_t i = 0; i < sample.size(); ++i) likelihoods[i] = LikelihoodsOf(sample[i], model);
    with_junk = FitShares(likelihoods, 0.1, model.shares);
  }
  std::vector<double> clean;
  const double gain = with_junk - FitShares(likelihoods, 0, clean);
  if (gain < kLeastJunkGain) model.shares = std::move(clean);
  return model;
}

JunkVerdict JunkModel::Judge(const JunkEvidence& image) const {
  if (image.precision <= 0) return {NAN, NAN};
  if (shares.empty()) return {0, NAN};
  const CellLikelihoods likelihoods = LikelihoodsOf(image, *this);
  double total = 0, junk = 0, fit = 0;
  for (int i = 0; i < kCells; ++i) {
    const auto& [a, excess, is_junk] = Cells()[i];
    const double weight = shares[i] * likelihoods[i];
    total += weight;
    if (is_junk) junk += weight;
    if (a > 0) fit += weight * a / std::sqrt(a * a + excess);
  }
  return {static_cast<float>(junk / total), static_cast<float>(fit / total)};
}

}  // namespace thaw::subspace
