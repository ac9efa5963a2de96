#include "worker/stages/subtraction/training.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "worker/stages/subtraction/align.h"
#include "worker/stages/subtraction/mean_fit.h"

namespace thaw::subtraction {
namespace {

constexpr int kWaves = 19;          // Orders above kComponentOrder measure the background.
constexpr int kDirections = 14;     // Profiles that the data can tell apart.
constexpr int kLeastExamples = 24;  // Fewer cannot be split and still teach anything.

// The length of a harmonic's unit vector over `angles` rays.
float WaveNorm(int wave, int angles) { return std::sqrt(wave == 0 ? angles : angles / 2.0F); }

void LearnBulgeScales(std::span<const Lesson::Example* const> examples, VesicleModel& model) {
  const auto before = model.bulge_scales;
  for (int index = 0; index < kMaxOrder - 1; ++index) {
    // Where the data say little, an order continues the one below it.
    const float guess =
        index == 0 ? before[0] : model.bulge_scales[index - 1] * before[index] / before[index - 1];
    float best = -std::numeric_limits<float>::infinity();
    for (int step = -20; step <= 12; ++step) {
      const float log_ratio = 0.12F * step, scale = guess * std::exp(log_ratio);
      float log_posterior = -log_ratio * log_ratio;
      for (const Lesson::Example* example : examples) {
        const Vesicle& vesicle = example->vesicle;
        if (vesicle.precisions[index] <= 0) continue;
        const float noise = 1 / (vesicle.precisions[index] * vesicle.radius * vesicle.radius);
        const float fitted =
            std::hypot(vesicle.bulges[2 * index], vesicle.bulges[2 * index + 1]) / vesicle.radius;
        const float measured = fitted * (1 + noise / (before[index] * before[index]));
        const float variance = scale * scale + noise;
        log_posterior -=
            std::log(variance) +
            (kBulgeFreedom / 2 + 1) * std::log1p(measured * measured / variance / kBulgeFreedom);
      }
      if (log_posterior <= best) continue;
      best = log_posterior;
      model.bulge_scales[index] = scale;
    }
  }
  for (int index = 0; index < kMaxOrder - 1; ++index) {
    model.bulge_scales[index] = std::max(model.bulge_scales[index], 0.1F * before[index]);
  }
}

// Σ value(λ) · vᵀv over the eigenvalues λ and eigenvectors v.
template <typename Function>
Matrix FunctionOf(const Matrix& symmetric, Function value) {
  Eigensystem system = Decompose(symmetric);
  for (float& eigenvalue : system.values) eigenvalue = value(eigenvalue);
  return Gram(system.vectors, system.values);
}

// The examples as kComponentWaves × kDirections slices in which the background has variance 1.
struct Stack {
  std::vector<Matrix> slices;
  Matrix to_profiles;  // kDirections × kKnots.
};

Stack Normalize(std::span<const Lesson::Example* const> examples, const Matrix& gram,
                bool before_ctf) {
  // The directions that are both plausible and well measured, scaled to equal noise.
  const Matrix root = FunctionOf(ProfileCovariance(before_ctf),
                                 [](float x) { return std::sqrt(std::max(0.0F, x)); });
  Eigensystem measured = Decompose(root * gram * root);
  const float least = 1e-6F * measured.values[0];
  for (float& value : measured.values) value = 1 / std::sqrt(std::max(value, least));
  measured.vectors.ScaleRows(measured.values);
  const Matrix directions = measured.vectors.Rows(0, kDirections) * root;

  std::vector<float> strengths;
  strengths.reserve(examples.size());
  for (const Lesson::Example* example : examples) strengths.push_back(example->strength);
  const float ample = Median(strengths);
  Stack stack;
  Matrix background = Matrix::Zeros(kDirections, kDirections);
  float white = 0, signal = 0;
  const Matrix projector = directions.Transposed();
  constexpr int kHighWaves = kWaves - kComponentWaves;
  for (const Lesson::Example* example : examples) {
    const float weight = std::min(1.0F, ample / example->strength);
    Matrix slice = example->spectrum * projector;
    slice.Scale(weight);
    const Matrix high = slice.Rows(kComponentWaves, kHighWaves);
    background.Add(high.Transposed() * high, 1.0F / kHighWaves / examples.size());
    white += weight * weight / examples.size();
    signal += std::pow(weight * example->strength, 2.0F) / examples.size();
    stack.slices.push_back(slice.Rows(0, kComponentWaves));
  }
  const Matrix whitener =
      FunctionOf(background, [=](float x) { return 1 / std::sqrt(std::max(x, 0.8F * white)); });
  for (Matrix& slice : stack.slices) slice = slice * whitener;
  stack.to_profiles = Solve(whitener, directions);
  stack.to_profiles.Scale(1 / std::sqrt(signal));
  return stack;
}

// Layer 1: the singular vectors along angle and along radius.
struct Bases {
  explicit Bases(std::span<const Matrix> slices) {
    Matrix across = Matrix::Zeros(kComponentWaves, kComponentWaves);
    Matrix along = Matrix::Zeros(kDirections, kDirections);
    for (const Matrix& slice : slices) {
      const Matrix transposed = slice.Transposed();
      across.Add(slice * transposed);
      along.Add(transposed * slice);
    }
    angular = Decompose(across).vectors;
    radial = Decompose(along).vectors;
  }

  // The covariance of the slices' cores in the leading bases.
  Matrix CoreCovariance(const Matrix& covariance, int radial_size, int angular_size) const {
    const Matrix both = Kronecker(angular.Rows(0, angular_size), radial.Rows(0, radial_size));
    return both * covariance * both.Transposed();
  }

  Matrix angular, radial;
};

Matrix Covariance(std::span<const Matrix> slices) {
  Matrix rows{static_cast<int>(slices.size()), kComponentWaves * kDirections};
  for (const Matrix& slice : slices) {
    rows.values.insert(rows.values.end(), slice.values.begin(), slice.values.end());
  }
  return Gram(rows, std::vector<float>(rows.rows, 1.0F / rows.rows));
}

// Each half of the slices trains a model that is scored on the other. A component with training
// variance λ is shrunk by w = 1 − 1/λ. Where the held-out variance is μ, that lowers the squared
// error by (2w − w²) μ − 2w, since the background's variance is 1.
std::vector<HeldOutGain> ScoreSizes(std::span<const Matrix> slices) {
  std::vector<Matrix> halves[2];
  for (size_t i = 0; i < slices.size(); ++i) halves[i % 2].push_back(slices[i]);
  const Bases bases[] = {Bases(halves[0]), Bases(halves[1])};
  const Matrix covariances[] = {Covariance(halves[0]), Covariance(halves[1])};
  std::vector<HeldOutGain> gains = {{}};
  for (const int angular : {1, 3, 5, 9}) {
    for (const int radial : {1, 2, 3, 4, 6, 8, 10}) {
      std::vector<float> by_component(std::min(radial * angular, kMaxComponents));
      for (const int half : {0, 1}) {
        const auto [variances, components] =
            Decompose(bases[half].CoreCovariance(covariances[half], radial, angular));
        const Matrix held_out = components *
                                bases[half].CoreCovariance(covariances[1 - half], radial, angular) *
                                components.Transposed();
        for (size_t k = 0; k < by_component.size(); ++k) {
          const float w = 1 - 1 / std::max(1.0F, variances[k]);
          by_component[k] += ((2 * w - w * w) * held_out(k, k) - 2 * w) / 2;
        }
      }
      HeldOutGain sum{radial, angular};
      for (const float gain : by_component) {
        sum.components += 1;
        sum.gain += gain;
        gains.push_back(sum);
      }
    }
  }
  return gains;
}

void LearnComponents(const Stack& stack, Training& training) {
  const std::vector<HeldOutGain> gains = ScoreSizes(stack.slices);
  for (const HeldOutGain& tried : gains) {
    if (std::ssize(training.gains) == tried.components) training.gains.push_back(tried);
    HeldOutGain& best = training.gains[tried.components];
    if (tried.gain > best.gain) best = tried;
  }
  const float most = std::ranges::max(gains, {}, &HeldOutGain::gain).gain;
  const HeldOutGain chosen = *std::ranges::find_if(
      training.gains, [&](const HeldOutGain& tried) { return tried.gain >= 0.99F * most - 0.25F; });
  if (chosen.components == 0) return;

  const Bases bases(stack.slices);
  Eigensystem pca =
      Decompose(bases.CoreCovariance(Covariance(stack.slices), chosen.radial, chosen.angular));
  for (float& value : pca.values) value = std::sqrt(std::max(0.0F, value - 1));
  pca.vectors.ScaleRows(pca.values);
  VesicleModel& model = training.model;
  model.cores = pca.vectors.Rows(0, chosen.components);
  model.radial = bases.radial.Rows(0, chosen.radial) * stack.to_profiles;
  model.angular = bases.angular.Rows(0, chosen.angular);
  for (int row = 0; row < chosen.angular; ++row) {
    for (int wave = 0; wave < kComponentWaves; ++wave)
      model.angular(row, wave) /= WaveNorm(wave, 1);
  }
}

}  // namespace

Lesson LessonOf(Canvas& canvas, std::span<const Vesicle> vesicles) {
  const std::vector<bool> exemplary = Exemplary(vesicles);
  Lesson lesson{.mean = canvas.model().mean,
                .exemplary = static_cast<int>(std::count(exemplary.begin(), exemplary.end(), true)),
                .bright = canvas.model().bright,
                .gram = Matrix::Zeros(kKnots, kKnots)};
  for (size_t i = 0; i < vesicles.size(); ++i) {
    const Vesicle& vesicle = vesicles[i];
    if (!exemplary[i] || vesicle.visible < 0.97F) continue;
    const WallGrid& grid = canvas.GridOf(vesicle.ring);
    const float trace = grid.gram.Trace();
    Matrix spectrum = Harmonics(grid.angles).Transposed().Rows(0, kWaves) *
                      EvidenceOf(canvas.SampleWall(vesicle), grid).gradients;
    std::vector<float> scales(kWaves);
    for (int wave = 0; wave < kWaves; ++wave) {
      scales[wave] = 1 / (WaveNorm(wave, grid.angles) * std::sqrt(trace));
    }
    spectrum.ScaleRows(scales);
    lesson.examples.push_back(
        {vesicle, spectrum, vesicle.amplitude * std::sqrt(trace * grid.angles)});
    lesson.gram.Add(grid.gram, 1 / trace);
  }
  return lesson;
}

Training Train(const VesicleModel& start, std::span<const Lesson> lessons) {
  Training training{start};
  VesicleModel& model = training.model;
  std::vector<const Lesson::Example*> examples;
  Matrix mean = Matrix::Zeros(kTraits, kKnots), gram = Matrix::Zeros(kKnots, kKnots);
  int votes = 0;
  for (const Lesson& lesson : lessons)
    votes += lesson.bright ? lesson.exemplary : -lesson.exemplary;
  model.bright = votes > 0;
  for (const Lesson& lesson : lessons) {
    if (lesson.exemplary == 0 || lesson.bright != model.bright) continue;
    mean.Add(lesson.mean, lesson.exemplary);
    model.vesicles += lesson.exemplary;
    gram.Add(lesson.gram);
    for (const Lesson::Example& example : lesson.examples) examples.push_back(&example);
  }
  if (model.vesicles == 0) return training;
  mean.Scale(1.0F / model.vesicles);
  model.mean = mean;
  if (model.spherical) return training;
  LearnBulgeScales(examples, model);
  if (examples.size() < kLeastExamples) return training;
  gram.Scale(1.0F / examples.size());
  LearnComponents(Normalize(examples, gram, model.before_ctf), training);
  return training;
}

}  // namespace thaw::subtraction
