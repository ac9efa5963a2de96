#include <cmath>
#include <complex>

#include "gtest/gtest.h"
#include "tests/support/blob_scene.h"
#include "tests/support/exhaustive_integral.h"
#include "worker/compute/cpu/image_filter.h"
#include "worker/compute/cpu/slices.h"
#include "worker/compute/spectrum.h"
#include "worker/imaging/body.h"
#include "worker/imaging/matched_filter.h"
#include "worker/imaging/projector.h"

namespace thaw {
namespace {

using Complex = std::complex<double>;

Vector3 OnSlice(const Rotation& a, float x, float y) {
  return {a.x.x * x + a.y.x * y, a.x.y * x + a.y.y * y, a.x.z * x + a.y.z * y};
}

TEST(Transform, MatchesGaussiansInEvenAndOddBoxes) {
  const Blobby molecule = Blobby::WithArm(20);
  const Blobby moved = molecule.Moved({-1.5, 2, -0.7});
  for (const int size : {32, 33}) {
    const auto values = Transform(molecule.Map(size, 2.5), {97, {7, 5, 6}, {1.5, -2, 0.7}});
    ASSERT_EQ(values.size(), 8 * 11 * 13);
    for (int i = 0; i < std::ssize(values); ++i) {
      const std::array<int, 3> k = {i % 8, i / 8 % 11 - 5, i / 88 - 6};
      const Complex exact = moved.Transform({k[0] / 97.0F, k[1] / 97.0F, k[2] / 97.0F});
      ASSERT_LT(std::abs(Complex(values[i]) - exact), 1e-4) << "size " << size << ", value " << i;
    }
  }
}

// The root mean square error of a slice, as a share of its own.
template <class Slice>
double SliceError(const Blobby& molecule, const Frequencies& frequencies, const Rotation& rotation,
                  const Slice& slice) {
  double error = 0;
  double power = 0;
  for (size_t i = 0; i < frequencies.x.size(); ++i) {
    const Vector3 k = OnSlice(rotation, frequencies.x[i], frequencies.y[i]);
    error += frequencies.area[i] * std::norm(Complex(slice(i, k)) - molecule.Transform(k));
    power += frequencies.area[i] * std::norm(molecule.Transform(k));
  }
  return std::sqrt(error / power);
}

TEST(Projector, MatchesGaussiansInEveryLane) {
  const auto lattice = FrequencyLattice::Hexagonal(90, 0.11);
  Projector projector({34, 0.11});
  for (int lane = 0; lane < kLanes; ++lane) {
    projector.SetModel(lane, Blobby::WithArm(10 * lane).Map(29, 2.5), {1, 0, -2});
  }
  for (const Pose& pose : {Pose{}, Pose{16, 86, 98}, Pose{-120, 155, -40}}) {
    const SliceValues slice =
        projector.Cut(lattice.frequencies, lattice.chunks(), RotationOf(pose));
    for (int lane = 0; lane < kLanes; ++lane) {
      const auto value = [&](int i, const Vector3& /*k*/) {
        return Complex(slice.real[i][lane], slice.imaginary[i][lane]);
      };
      // An error of 1% moves a likelihood by 0.1 nat at a signal over noise of 10.
      EXPECT_LT(SliceError(Blobby::WithArm(10 * lane).Moved({-1, 0, 2}), lattice.frequencies,
                           RotationOf(pose), value),
                0.01);
    }
  }
}

TEST(ExhaustiveIntegral, TemplatesMatchGaussians) {
  const Blobby molecule = Blobby::WithArm(20);
  const ModelTransform model(molecule.Map(28, 3), 0.11);
  EXPECT_LT(SliceError(molecule, FrequencyLattice::Square(96, 0.11).frequencies,
                       RotationOf({16, 86, 98}), [&](int, const Vector3& k) { return model(k); }),
            1e-4);
}

TEST(MatchedFilter, MatchesTheDirectSumOverTheBox) {
  for (const int box : {48, 45}) {
    const BlobScene scene{.settings = {.box_pixels = box, .pixel_angstrom = 3},
                          .astigmatism_angstrom = 4000,
                          .noise_colour = 5};
    const likelihood::Particle particle = scene.Particles(1)[0];
    const std::vector<double> noise = scene.TrueCalibration().noise_spectrum;
    const HalfSpectrum spectrum = *NormalisedSpectrum(ImageFft(box), particle.image);
    const auto model = [&](float x, float y) {
      return scene.molecules[0].Transform(OnSlice(RotationOf(*particle.pose), x, y));
    };
    constexpr double kBand = 0.15;

    const CtfFunction ctf(particle.ctf);
    double correlation = 0;
    double norm = 0;
    for (int y = -box / 2; y <= box / 2; ++y) {
      for (int x = -box / 2; x <= box / 2; ++x) {
        const float kx = x / (3.0 * box);
        const float ky = y / (3.0 * box);
        if ((x == 0 && y == 0) || std::hypot(kx, ky) > kBand) continue;
        const Complex signal = model(kx, ky) * double{ctf(kx, ky)};
        const double power = InterpolateShells(noise, std::hypot(x, y));
        correlation += (std::conj(Complex(ValueAt(spectrum, x, y))) * signal).real() / power;
        norm += std::norm(signal) / power;
      }
    }

    const MatchedFilter filter(box, 3, noise, 90, kBand);
    const Frequencies& frequencies = filter.lattice.frequencies;
    const FilteredImage image = cpu::ImageFilter(filter.tables).Apply(spectrum, particle.ctf);
    const ImageSamples samples = cpu::SampleImage(image, frequencies);
    double cropped_correlation = 0;
    double cropped_norm = 0;
    for (size_t i = 0; i < frequencies.x.size(); ++i) {
      const Complex value = model(frequencies.x[i], frequencies.y[i]);
      cropped_correlation += samples.real[i] * value.real() + samples.imaginary[i] * value.imag();
      cropped_norm += samples.weight[i] * std::norm(value);
    }
    EXPECT_NEAR(cropped_correlation / correlation, 1, 0.003) << box;
    EXPECT_NEAR(cropped_norm / norm, 1, 0.003) << box;
  }
}

}  // namespace
}  // namespace thaw
