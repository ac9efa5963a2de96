#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <complex>
#include <numeric>
#include <random>

#include "tests/worker/stages/subspace/blob_particles.h"
#include "worker/compute/symmetric.h"
#include "worker/imaging/symmetry.h"
#include "worker/stages/manifold/motion.h"
#include "worker/stages/manifold/nlsa.h"

namespace thaw::manifold {
namespace {

const Manifolds& Loops() { return Manifolds::OnCpu(); }

std::vector<Rotation> EvenPoses(int count) {
  std::mt19937 random(2);
  std::uniform_real_distribution<double> uniform(-1, 1);
  std::vector<Rotation> poses(count);
  for (Rotation& pose : poses) {
    pose = RotationOf(
        {180 * uniform(random), Degrees(std::acos(uniform(random))), 180 * uniform(random)});
  }
  return poses;
}

TEST(Directions, CellsAreOfEqualAreaAndTheAskedSize) {
  const std::vector<Rotation> poses = EvenPoses(20000), group = {Rotation()};
  const double width = WidthFor(poses, group, 400);
  const std::vector<Cell> cells = Tessellate(poses, group, width);
  EXPECT_NEAR(cells.size(), 50, 3);
  for (const Cell& cell : cells) {
    EXPECT_NEAR(cell.members.size(), 400, 100);
    for (const int i : cell.members)
      ASSERT_GT(std::abs(Dot(poses[i].z, cell.frame.z)), std::cos(width));
  }
}

TEST(Directions, ConjugatesAndMatesShareACell) {
  for (const char* name : {"C1", "C4", "D3", "I"}) {
    const std::vector<Rotation> group = PointGroup(name).value();
    std::vector<Rotation> poses = EvenPoses(50);
    for (int i = 0; i < 50; ++i) {
      const Rotation mate = poses[i] * group[i % group.size()];
      poses.push_back({mate.x, mate.y * -1, mate.z * -1});
    }
    for (const Cell& cell : Tessellate(poses, group, 0.2)) {
      for (const int i : cell.members)
        EXPECT_EQ(std::ranges::count(cell.members, (i + 50) % 100), 1) << name;
    }
  }
}

TEST(Directions, APlaneMapFollowsAPointBetweenViews) {
  const Vector3 point{3, -2, 5};
  for (const Rotation& from : EvenPoses(10)) {
    const Rotation turned = TurnInPlane(from, 2.2);
    for (const Rotation& to : {turned, Rotation{turned.x, turned.y * -1, turned.z * -1}}) {
      const PlaneMap map = PlaneMap::Between(from, to);
      const Vector3 here = from * point, there = to * point;
      EXPECT_NEAR(map.xx * here.x + map.xy * here.y, there.x, 1e-4);
      EXPECT_NEAR(map.yx * here.x + map.yy * here.y, there.y, 1e-4);
    }
  }
}

// Noisy images of a bump that moves along a line, each through its own CTF.
struct MovingBump {
  MovingBump(int count, float noise) : stack{kFrequencies}, truth(count) {
    std::mt19937 random(3);
    std::uniform_real_distribution<float> uniform(0, 1);
    std::normal_distribution<float> normal(0, 1);
    for (float& position : truth) {
      position = uniform(random);
      const float defocus = 0.1F + 0.2F * uniform(random);
      stack.filtered.resize(stack.filtered.size() + 2 * kFrequencies);
      for (int k = 0; k < kFrequencies; ++k) {
        ctfs.push_back(std::sin(0.4F + defocus * k));
        images.push_back(ctfs.back() * Spectrum(position, k) +
                         noise * std::complex(normal(random), normal(random)));
        stack.filtered.end()[k - 2 * kFrequencies] = ctfs.back() * images.back().real();
        stack.filtered.end()[k - kFrequencies] = ctfs.back() * images.back().imag();
        stack.gains.push_back(ctfs.back() * ctfs.back());
        stack.power.push_back(std::norm(images.back()));
      }
    }
  }

  static std::complex<float> Spectrum(float position, int k) {
    return std::polar(1.0F, 0.04F * k * position);
  }

  static constexpr int kFrequencies = 37;
  Stack stack;
  std::vector<float> truth, ctfs;
  std::vector<std::complex<float>> images;
};

TEST(Distances, EqualTheDirectSum) {
  const MovingBump bump(23, 0.2);
  const Distances distances = DefocusTolerantDistances(Loops(), bump.stack).value();
  const int size = MovingBump::kFrequencies;
  for (int i = 0; i < 23; ++i) {
    for (int j = 0; j < 23; ++j) {
      double sum = 0;
      for (int k = 0; k < size; ++k) {
        sum += std::norm(bump.ctfs[j * size + k] * bump.images[i * size + k] -
                         bump.ctfs[i * size + k] * bump.images[j * size + k]);
      }
      EXPECT_NEAR(distances.row(i)[j], sum, 1e-4);
    }
  }
}

TEST(Diffusion, EqualsTheDenseEigenvectors) {
  constexpr int kCount = 61;
  const Distances distances =
      DefocusTolerantDistances(Loops(), MovingBump(kCount, 0.05).stack).value();
  const double bandwidth2 = FergusonBandwidth2(distances);
  std::vector<double> matrix(kCount * kCount);
  for (size_t i = 0; i < matrix.size(); ++i)
    matrix[i] = std::exp(-distances.values[i] / bandwidth2);
  for (const double power : {1.0, 0.5}) {
    std::vector<double> sums(kCount);
    for (size_t i = 0; i < matrix.size(); ++i) sums[i / kCount] += matrix[i];
    for (size_t i = 0; i < matrix.size(); ++i)
      matrix[i] /= std::pow(sums[i / kCount] * sums[i % kCount], power);
  }
  const EigenSystem dense = EigenSystemOf(matrix);
  const DiffusionMap map = Diffuse(Loops(), distances, 4).value();
  for (int k = 0; k < 2; ++k) {
    EXPECT_NEAR(map.eigenvalues[k], dense.values[k + 1], 1e-5);
    const double sign = Correlation(map.coordinates[k], dense.vectors[k + 1]) > 0 ? 1 : -1;
    for (int i = 0; i < kCount; ++i) {
      EXPECT_NEAR(sign * map.coordinates[k][i], dense.vectors[k + 1][i] / dense.vectors[0][i],
                  2e-3);
    }
  }
}

// With all n points a distance D apart, the curve is half way at exp(−D / 2 e^t) ≈ 1 / √n.
TEST(Diffusion, BandwidthSitsAtTheMiddleOfFergusonsCurve) {
  for (const float distance2 : {1e-6F, 3e5F}) {
    const Distances distances{100, AlignedVector<float>(100 * 100, distance2)};
    EXPECT_NEAR(FergusonBandwidth2(distances) / distance2 / (9 / std::log(11)), 1, 0.15);
  }
}

TEST(Nlsa, OrdersAndCleansTheImages) {
  const MovingBump bump(400, 0.25);
  const Distances distances = DefocusTolerantDistances(Loops(), bump.stack).value();
  const Nlsa nlsa = Nlsa::Along(Loops(), bump.stack, distances, bump.truth).value();
  ASSERT_EQ(nlsa.frames(), 400 - 16);
  std::vector<float> truth(nlsa.frames());
  for (int frame = 0; frame < nlsa.frames(); ++frame)
    truth[frame] = bump.truth[nlsa.ImageOf(frame)];
  EXPECT_TRUE(std::ranges::is_sorted(truth));
  EXPECT_GT(Correlation(nlsa.Positions(Loops()).value(), truth), 0.98);
  for (const int frame : {60, 200, 330}) {
    const AlignedVector<float> spectrum = nlsa.Spectra({&frame, 1});
    double error = 0;
    for (int k = 0; k < MovingBump::kFrequencies; ++k) {
      error += std::norm(std::complex(spectrum[k], spectrum[MovingBump::kFrequencies + k]) -
                         MovingBump::Spectrum(truth[frame], k));
    }
    EXPECT_LT(std::sqrt(error / MovingBump::kFrequencies), 0.17);  // A raw image errs by over 0.5.
  }
}

std::vector<float> Drift(int size, float step_x, float step_y, int frames) {
  std::vector<float> images(frames * size * size);
  for (size_t i = 0; i < images.size(); ++i) {
    const int frame = i / size / size, x = i % size - size / 2, y = i / size % size - size / 2;
    images[i] =
        10 *
        std::exp(-(std::pow(x - 5 - frame * step_x, 2) + std::pow(y + 3 - frame * step_y, 2)) / 30);
  }
  return images;
}

TEST(Flow, ThirtyStepsDoTheWorkOfTwoHundredPlainOnes) {
  constexpr int kSize = 53, kPixels = kSize * kSize;
  const std::vector<float> frames = Drift(kSize, 0.3, -0.2, 2);
  std::vector<std::complex<double>> plain(kPixels);
  const auto at = [&](const auto* values, int i) { return i < 0 || i >= kPixels ? 0 : values[i]; };
  for (int step = 0; step < 200; ++step) {
    const std::vector<std::complex<double>> last = plain;
    for (int i = 0; i < kPixels; ++i) {
      const auto slope = [&](int by) {
        const float *a = frames.data(), *b = a + kPixels;
        return (at(a, i + by) - at(a, i - by) + at(b, i + by) - at(b, i - by)) / 4.0;
      };
      const std::complex<double> gradient(slope(1), slope(kSize));
      std::complex<double> mean;
      for (const int by : {-1, 1, -kSize, kSize}) mean += at(last.data(), i + by) / 4.0;
      const double misfit = (gradient * std::conj(mean)).real() + frames[kPixels + i] - frames[i];
      plain[i] = mean - gradient * misfit / (1.5 + std::norm(gradient));
    }
  }
  const std::vector<float> flow = Loops().Flow(kSize, frames, 1.5, 30).value();
  double error = 0, total = 0;
  for (int i = 0; i < kPixels; ++i) {
    error += std::norm(plain[i] - std::complex<double>(flow[i], flow[kPixels + i]));
    total += std::norm(plain[i]);
  }
  EXPECT_LT(std::sqrt(error / total), 0.1);
  const int middle = (kSize / 2 - 3) * kSize + kSize / 2 + 5;
  EXPECT_NEAR(flow[middle], 0.3, 0.02);
  EXPECT_NEAR(flow[kPixels + middle], -0.2, 0.02);
}

TEST(Hog, KnowsTheSenseAndFollowsTheFrame) {
  constexpr int kSize = 48;
  const std::vector<float> forward = Drift(kSize, 0.5, 0.3, 3);
  std::vector<float> backward(forward.size()), mirrored(forward.size());
  const PlaneMap mirror{0.6, 0.8, 0.8, -0.6};
  for (int frame = 0; frame < 3; ++frame) {
    const auto part = [](auto& all, int number) {
      return std::span(all).subspan(number * kSize * kSize, kSize * kSize);
    };
    std::ranges::copy(part(forward, frame), part(backward, 2 - frame).begin());
    Resample(part(forward, frame), mirror, part(mirrored, frame));
  }
  const auto arrows = [](const std::vector<float>& frames) {
    return FlowOf(Loops(), kSize, frames).value();
  };
  const Hog own(arrows(forward), kSize);
  const double unrelated = own.DistanceTo(Hog(arrows(backward), kSize));
  EXPECT_GT(unrelated, 5);
  EXPECT_LT(own.DistanceTo(Hog(arrows(backward), kSize, {}, true)), 0.05 * unrelated);
  EXPECT_LT(own.DistanceTo(Hog(arrows(mirrored), kSize, mirror)), 0.45 * unrelated);
  EXPECT_GT(own.DistanceTo(Hog(arrows(mirrored), kSize, mirror, true)), 0.9 * unrelated);
}

}  // namespace
}  // namespace thaw::manifold
