#include "tests/worker/stages/manifold/made_up_movies.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "worker/compute/gemm.h"

namespace thaw::manifold {
namespace {

// In boxes. The second domain is the first, mirrored through the middle.
constexpr std::array<Vector3, 4> kDomain = {
    {{0.10, 0.01, 0.02}, {0.20, 0.05, -0.03}, {0.27, -0.04, 0.02}, {0.19, -0.07, 0.05}}};
constexpr int kBlobs = 2 * kDomain.size();
constexpr double kBlobWidth = 0.04, kSwingRadians = 0.5, kNoise = 4;

// Enough for any frame to start at its own place.
const std::vector<float>& Noise() {
  static const std::vector<float> noise = [] {
    std::mt19937 random(5);
    std::normal_distribution<float> normal(0, kNoise);
    std::vector<float> values(1 << 19);
    for (float& value : values) value = normal(random);
    return values;
  }();
  return noise;
}

}  // namespace

// On a Fibonacci spiral, each turned in its plane at random.
Rotation MadeUpMovies::Frame(int direction) const {
  const double height = (1 - std::cos(Radians(cap_degrees))) * (direction + 0.5) / directions;
  return TurnInPlane(ViewRotation(2.399963 * direction, std::acos(1 - height)),
                     direction * direction);
}

double MadeUpMovies::WidthRadians() const {
  return std::sqrt(2 * kPi * (1 - std::cos(Radians(cap_degrees))) / directions);
}

std::vector<float> MadeUpMovies::Frames(int direction, int movie) const {
  const bool shuffled = direction % 4 == 0 && movie < 2;
  const float turn = (movie == 1) != shuffled ? -1 : 1;
  const int pixels = size * size, middle = size / 2;
  const Rotation view = Frame(direction);
  std::vector<float> images(frames * pixels), down(size * kBlobs), across(kBlobs * size);
  std::minstd_rand random(direction * movies + movie + 1);
  for (int frame = 0; frame < frames; ++frame) {
    const double angle = kSwingRadians * (shuffled ? frames - 1 - frame : frame) / (frames - 1);
    for (int blob = 0; blob < kBlobs; ++blob) {
      const Vector3& rest = kDomain[blob / 2];
      const Vector3 at = view * (blob % 2 == 0 ? TurnInPlane({}, angle) * rest : rest * -1) * turn;
      const auto profile = [&](int pixel, float centre) {
        const float offset = (static_cast<float>(pixel - middle) / size - centre) / kBlobWidth;
        return std::abs(offset) < 5 ? std::exp(-offset * offset / 2) : 0;
      };
      for (int i = 0; i < size; ++i) {
        down[i * kBlobs + blob] = profile(i, at.y);
        across[blob * size + i] = profile(i, at.x);
      }
    }
    float* image = &images[frame * pixels];
    Multiply(size, size, kBlobs, down.data(), across.data(), image);
    if (movie < 2) continue;
    const float* noise = &Noise()[random() % (Noise().size() - pixels)];
#pragma omp simd
    for (int i = 0; i < pixels; ++i) image[i] += noise[i];
  }
  return images;
}

Portrait MadeUpMovies::PortraitOf(int direction) const {
  Portrait portrait{.frame = Frame(direction), .size = size, .movies = std::vector<Movie>(movies)};
  for (int movie = 0; movie < movies; ++movie) {
    portrait.movies[movie].flow =
        FlowOf(Manifolds::OnCpu(), size, BlockMeans(size, Frames(direction, movie))).value();
  }
  return portrait;
}

}  // namespace thaw::manifold
