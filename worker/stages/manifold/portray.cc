#include "worker/stages/manifold/portray.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "worker/compute/gemm.h"
#include "worker/compute/symmetric.h"
#include "worker/io/report/animation.h"

namespace thaw::manifold {
namespace {

constexpr int kMovieFrames = 50;
constexpr int kNoiseEigenvalues = 3;  // Beyond the movies'. The last is the noise's.
constexpr float kOutlierRadius = 5;
constexpr int kMostTrimmings = 8;
constexpr float kPlacesPerDeviation = 0.4F;
// A published movie is bad if its τ has a narrower middle half, or fills no more of the bins.
constexpr double kLeastSpread = 0.02, kLeastFilled = 0.35;

// Drops outliers from the images and their distances until the map has none. Nothing if that
// leaves too few.
absl::StatusOr<std::optional<DiffusionMap>> TrimmedMap(const Manifolds& loops, int dimensions,
                                                       AlignedImages& images,
                                                       Distances& distances) {
  for (int round = 0;; ++round) {
    if (distances.count < Nlsa::kLeastImages) return std::nullopt;
    THAW_ASSIGN_OR_RETURN(DiffusionMap map, Diffuse(loops, distances, dimensions));
    const std::vector<std::vector<float>>& psi = map.coordinates;
    std::vector<int> kept;
    for (int i = 0; i < distances.count; ++i) {
      if (std::hypot(psi[0][i], psi[1][i], psi[2][i]) < kOutlierRadius) kept.push_back(i);
    }
    if (std::ssize(kept) == distances.count || round == kMostTrimmings) return map;
    distances = distances.Among(kept);
    images.stack = images.stack.Among(kept);
    for (size_t i = 0; i < kept.size(); ++i) images.rows[i] = images.rows[kept[i]];
    images.rows.resize(kept.size());
  }
}

float Novelty(std::span<const float> known, std::span<const float> other) {
  constexpr int kTerms = 4;
  std::vector<double> normal(kTerms * kTerms), pull(kTerms);
  double squares = 1e-30;
  for (size_t i = 0; i < known.size(); ++i) {
    const double x = known[i], terms[kTerms] = {1, x, x * x, x * x * x};
    for (int j = 0; j < kTerms * kTerms; ++j) normal[j] += terms[j / kTerms] * terms[j % kTerms];
    for (int j = 0; j < kTerms; ++j) pull[j] += terms[j] * other[i];
    squares += other[i] * other[i];
  }
  const std::vector<double> inverse = Inverse(EigenSystemOf(normal));
  double explained = 0;
  for (int j = 0; j < kTerms * kTerms; ++j)
    explained += pull[j / kTerms] * inverse[j] * pull[j % kTerms];
  return std::max(0.0, 1 - explained / squares);
}

// For each of the movie's even steps, the frame whose position is nearest.
std::vector<int> EvenFrames(std::span<const float> positions) {
  std::vector<int> frames(kMovieFrames);
  for (int step = 0; step < kMovieFrames; ++step) {
    const auto miss = [&](float position) {
      return std::abs(position * kMovieFrames - step - 0.5F);
    };
    frames[step] = std::ranges::min_element(positions, {}, miss) - positions.begin();
  }
  return frames;
}

bool SpreadsWell(std::vector<float> tau) {
  std::ranges::sort(tau);
  const int bins = std::min<int>(kMovieFrames, tau.size() / 2);
  std::set<int> filled;
  for (const float value : tau) filled.insert(value * bins);
  return tau[tau.size() * 3 / 4] - tau[tau.size() / 4] >= kLeastSpread &&
         filled.size() > kLeastFilled * bins;
}

// The published way places particles by τ. Returns each frame's position in the movie.
absl::StatusOr<std::vector<float>> PlaceByFrames(const Manifolds& loops, const Nlsa& nlsa,
                                                 Movie& movie) {
  THAW_ASSIGN_OR_RETURN(std::vector<float> tau, nlsa.Positions(loops));
  std::ranges::fill(movie.places, NAN);
  for (int frame = 0; frame < nlsa.frames(); ++frame)
    movie.places[nlsa.ImageOf(frame)] = 2 * tau[frame] - 1;
  movie.usable = SpreadsWell(tau);
  return tau;
}

// Ours keeps the diffusion coordinate, which piles up nowhere and loses no particle.
std::vector<float> PlaceByCoordinate(const Nlsa& nlsa, Movie& movie) {
  for (float& place : movie.places) place *= kPlacesPerDeviation;
  const float first = movie.places[nlsa.ImageOf(0)];
  const float last = movie.places[nlsa.ImageOf(nlsa.frames() - 1)];
  std::vector<float> positions(nlsa.frames());
  for (int frame = 0; frame < nlsa.frames(); ++frame) {
    positions[frame] = (movie.places[nlsa.ImageOf(frame)] - first) / (last - first + 1e-9F);
  }
  return positions;
}

// The movies' blocks in rows of three or four, with y upward.
absl::StatusOr<std::string> Animate(const std::vector<std::vector<float>>& movies, int size) {
  const int count = movies.size(), across = count <= 6 ? 3 : 4;
  const int width = across * size, height = (count + across - 1) / across * size;
  const int64_t lines = movies[0].size() / size;
  float black = INFINITY, white = -INFINITY;
  std::vector<float> sheets(lines / size * width * height, INFINITY);
  for (int k = 0; k < count; ++k) {
    black = std::min(black, std::ranges::min(movies[k]));
    white = std::max(white, std::ranges::max(movies[k]));
    for (int64_t line = 0; line < lines; ++line) {
      const int64_t y = line / size * height + k / across * size + size - 1 - line % size;
      std::copy_n(&movies[k][line * size], size, &sheets[y * width + k % across * size]);
    }
  }
  return report::GreyAnimation(sheets, width, height, black, white);
}

}  // namespace

absl::StatusOr<Portrait> Portray(const Manifolds& loops, const Aligner& aligner,
                                 AlignedImages images, const Rotation& frame, int movies) {
  Portrait portrait{.frame = frame, .size = aligner.size()};
  const Stack& stack = images.stack;
  if (stack.size() < Nlsa::kLeastImages) return portrait;
  // Residuals need no allowance for defocus beyond their filter, and the published formula's other
  // terms would only add the noise's own dependence on it.
  const bool published = !stack.power.empty();
  THAW_ASSIGN_OR_RETURN(Distances distances,
                        published ? DefocusTolerantDistances(loops, stack)
                                  : Distances::Euclidean(loops, stack.size(), stack.filtered));
  THAW_ASSIGN_OR_RETURN(const std::optional<DiffusionMap> map,
                        TrimmedMap(loops, movies + kNoiseEigenvalues, images, distances));
  if (!map) return portrait;
  portrait.rows = images.rows;

  std::vector<std::vector<float>> blocks;
  for (int k = 0; k < movies; ++k) {
    const std::vector<float>& psi = map->coordinates[k];
    Movie& movie = portrait.movies.emplace_back(Movie{.places = psi});
    movie.strength = std::max(1.0, map->eigenvalues[k] / std::max(map->eigenvalues.back(), 1e-9));
    THAW_ASSIGN_OR_RETURN(const Nlsa nlsa, Nlsa::Along(loops, stack, distances, psi));
    THAW_ASSIGN_OR_RETURN(
        const std::vector<float> positions,
        published ? PlaceByFrames(loops, nlsa, movie) : PlaceByCoordinate(nlsa, movie));
    blocks.push_back(BlockMeans(
        portrait.size, aligner.Frames(nlsa.Spectra(EvenFrames(positions)), images, frame)));
    THAW_ASSIGN_OR_RETURN(movie.flow, FlowOf(loops, portrait.size, blocks.back()));
    if (published) continue;

    std::vector<float> weights(psi.size()), change(2 * stack.frequencies);
    std::ranges::transform(psi, map->measure, weights.begin(), std::multiplies());
    Multiply(1, change.size(), weights.size(), weights.data(), stack.filtered.data(),
             change.data());
    movie.change = aligner.Image(change);
    for (int other = 0; other < movies; ++other) {
      movie.novelties.push_back(Novelty(psi, map->coordinates[other]));
    }
  }
  THAW_ASSIGN_OR_RETURN(portrait.animation, Animate(blocks, portrait.size));
  return portrait;
}

}  // namespace thaw::manifold
