#include "tests/support/blob_scene.h"

#include <cmath>
#include <random>
#include <string>

#include "worker/compute/fft.h"

namespace thaw {
namespace {

constexpr double kDefocusAngstrom = 15000;

// Calls visit(x, y) for one of each pair ±k up to Nyquist, in cycles per box.
template <class Visit>
void ForEachFrequency(int box, const Visit& visit) {
  const int nyquist = (box - 1) / 2;
  for (int y = -nyquist; y <= nyquist; ++y) {
    for (int x = y > 0 ? 0 : 1; x <= nyquist; ++x) visit(x, y);
  }
}

// Averages to one where images are normalised.
std::vector<double> NoiseSpectrum(const BlobScene& scene) {
  const int box = scene.settings.box_pixels;
  const auto power = [&](double shell) {
    return 1 + scene.noise_colour / (1 + std::pow(8 * shell / box, 2));
  };
  double sum = 0;
  int count = 0;
  ForEachFrequency(box, [&](int x, int y) {
    const double share = std::hypot(x, y) / ((box - 1) >> 1);
    if (share < 0.25 || share > 1) return;
    sum += power(std::hypot(x, y));
    ++count;
  });
  std::vector<double> spectrum(box / 2 + 1);
  for (size_t shell = 0; shell < spectrum.size(); ++shell) {
    spectrum[shell] = power(shell) * count / sum;
  }
  return spectrum;
}

double NoiseAt(const std::vector<double>& spectrum, int x, int y) {
  const double radius = std::hypot(x, y);
  const size_t shell = radius;
  if (shell + 1 >= spectrum.size()) return spectrum.back();
  return std::lerp(spectrum[shell], spectrum[shell + 1], radius - shell);
}

std::complex<double> Signal(const BlobScene& scene, const Blobby& molecule, const Pose& pose,
                            const CtfFunction& ctf, int x, int y) {
  const double box_angstrom = scene.settings.box_pixels * scene.settings.pixel_angstrom;
  const float kx = x / box_angstrom;
  const float ky = y / box_angstrom;
  if (std::hypot(kx, ky) * scene.signal_cutoff_angstrom > 1) return 0;
  const Rotation a = RotationOf(pose);
  return molecule.Transform(
             {a.x.x * kx + a.y.x * ky, a.x.y * kx + a.y.y * ky, a.x.z * kx + a.y.z * ky}) *
         double{ctf(kx, ky)} *
         std::polar(1.0, 2 * kPi * (kx * pose.origin_x_angstrom + ky * pose.origin_y_angstrom));
}

// The factor from template to image that gives the scene its signal over noise.
double Contrast(const BlobScene& scene) {
  constexpr int kViews = 16;
  const std::vector<double> noise = NoiseSpectrum(scene);
  const CtfFunction ctf({.defocus_u_angstrom = kDefocusAngstrom,
                         .defocus_v_angstrom = kDefocusAngstrom,
                         .phase_shift_degrees = scene.phase_shift_degrees});
  double norm = 0;
  for (int view = 0; view < kViews; ++view) {
    const Pose pose{137.5 * view, Degrees(std::acos((view + 0.5) / kViews))};
    ForEachFrequency(scene.settings.box_pixels, [&](int x, int y) {
      norm += 2 * std::norm(Signal(scene, scene.molecules[0], pose, ctf, x, y)) /
              (kViews * NoiseAt(noise, x, y));
    });
  }
  return scene.signal_to_noise / std::sqrt(norm);
}

}  // namespace

Blobby Blobby::WithArm(double swing_degrees) {
  Blobby molecule{{{0, 0, 0}, {-7, 2, 1}, {-13, -3, 5}, {-4, 9, -6}, {3, -8, 7}, {-3, -5, -9}}};
  const float swing = Radians(swing_degrees);
  for (const float reach : {7, 13, 19}) {
    molecule.centres_angstrom.push_back(
        {reach * std::cos(swing), reach * std::sin(swing), -reach / 4});
  }
  return molecule;
}

Blobby Blobby::Moved(const Vector3& by_angstrom) const {
  Blobby moved = *this;
  for (Vector3& r : moved.centres_angstrom) {
    r = {r.x + by_angstrom.x, r.y + by_angstrom.y, r.z + by_angstrom.z};
  }
  return moved;
}

Blobby Blobby::WithFold(int order) const {
  Blobby folded = *this;
  for (int copy = 1; copy < order; ++copy) {
    for (const Vector3& centre : centres_angstrom) {
      folded.centres_angstrom.push_back(RotationOf({360.0 * copy / order}) * centre);
    }
  }
  return folded;
}

std::complex<double> Blobby::Transform(const Vector3& k_per_angstrom) const {
  std::complex<double> sum = 0;
  for (const Vector3& centre : centres_angstrom) {
    sum += std::polar(1.0, -2 * kPi * Dot(k_per_angstrom, centre));
  }
  return sum *
         std::exp(-2 * std::pow(kPi * sigma_angstrom, 2) * Dot(k_per_angstrom, k_per_angstrom));
}

Volume Blobby::Map(int size, double voxel_angstrom) const {
  Volume map{size, voxel_angstrom, std::vector<float>(size * size * size)};
  const auto profile = [&](double centre) {
    std::vector<double> values(size);
    for (int i = 0; i < size; ++i) {
      const int position = i - size / 2;
      values[i] =
          std::exp(-std::pow((position * voxel_angstrom - centre) / sigma_angstrom, 2) / 2) /
          (std::sqrt(2 * kPi) * sigma_angstrom);
    }
    return values;
  };
  for (const Vector3& centre : centres_angstrom) {
    const std::vector<double> x = profile(centre.x);
    const std::vector<double> y = profile(centre.y);
    const std::vector<double> z = profile(centre.z);
    for (int i = 0; i < std::ssize(map.values); ++i) {
      map.values[i] += x[i % size] * y[i / size % size] * z[i / size / size];
    }
  }
  return map;
}

BlobScene BlobScene::WithModels(int count) {
  BlobScene scene{.molecules = {}};
  for (int model = 0; model < count; ++model) scene.molecules.push_back(Blobby::WithArm(3 * model));
  return scene;
}

likelihood::Models BlobScene::Models() const {
  likelihood::Models models;
  for (size_t i = 0; i < molecules.size(); ++i) models.names.push_back("model" + std::to_string(i));
  // On a grid of their own, which need not be the particles'.
  models.load = [molecules = molecules](int index) { return molecules[index].Map(28, 3); };
  return models;
}

std::vector<likelihood::Particle> BlobScene::Particles(int count) const {
  std::mt19937 random(settings.seed);
  std::uniform_real_distribution<double> uniform(-1, 1);
  std::normal_distribution<double> normal;
  const std::vector<double> noise = NoiseSpectrum(*this);
  const double contrast = Contrast(*this);
  const ImageFft fft(settings.box_pixels);
  std::vector<likelihood::Particle> particles;
  for (int row = 0; row < count; ++row) {
    const Pose pose{180 * uniform(random), Degrees(std::acos(uniform(random))),
                    180 * uniform(random), shift_sigma_angstrom * normal(random),
                    shift_sigma_angstrom * normal(random)};
    const double defocus = kDefocusAngstrom + 3000 * uniform(random);
    const Ctf stated{.defocus_u_angstrom = defocus + astigmatism_angstrom / 2,
                     .defocus_v_angstrom = defocus - astigmatism_angstrom / 2,
                     .defocus_angle_degrees = 90 * uniform(random),
                     .phase_shift_degrees = phase_shift_degrees};
    const double error = settings.defocus ? settings.defocus->sigma_angstrom * normal(random) : 0;
    Ctf actual = stated;
    actual.defocus_u_angstrom += error;
    actual.defocus_v_angstrom += error;
    const CtfFunction ctf(actual);

    HalfSpectrum spectrum(settings.box_pixels);
    ForEachFrequency(settings.box_pixels, [&](int x, int y) {
      const std::complex<double> unit_noise{normal(random), normal(random)};
      spectrum(x, y) =
          contrast * Signal(*this, molecules[row % molecules.size()], pose, ctf, x, y) +
          unit_noise * std::sqrt(NoiseAt(noise, x, y) / 2);
      if (x == 0) spectrum(0, -y) = std::conj(spectrum(0, y));
    });
    std::vector<float> image = fft.Inverse(std::move(spectrum));
    // An image's offset and scale carry no information.
    for (float& value : image) value = 3 + value / (row % 4 + 1);
    particles.push_back({row, std::move(image), stated, pose});
  }
  return particles;
}

likelihood::Calibration BlobScene::TrueCalibration() const {
  // The signal adds to the power by which an image is normalised.
  const double share = 0.7 * std::pow(signal_to_noise / settings.box_pixels, 2);
  const double contrast = std::abs(Contrast(*this)) / std::sqrt(1 + share);
  likelihood::Calibration calibration{.noise_spectrum = NoiseSpectrum(*this),
                                      .contrast_sign = signal_to_noise > 0 ? 1 : -1,
                                      .contrast = {{0.2, 0.7 * contrast, 0.15 * contrast},
                                                   {0.6, contrast, 0.15 * contrast},
                                                   {0.2, 1.3 * contrast, 0.3 * contrast}},
                                      .shift_scale_angstrom = shift_sigma_angstrom,
                                      .shift_degrees_of_freedom = 30,
                                      .band_limit_angstrom = band_limit_angstrom};
  for (double& power : calibration.noise_spectrum) power /= 1 + share;
  return calibration;
}

}  // namespace thaw
