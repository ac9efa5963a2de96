#include "tests/support/synthetic_set.h"

#include <algorithm>
#include <cmath>
#include <complex>
#include <random>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "worker/io/mrc.h"
#include "worker/physics/ctf.h"

namespace thaw {
namespace {

constexpr int kBox = SyntheticSet::kBox;
constexpr double kBeadRadiusAngstrom = 5;
constexpr double kSignal = 20;  // The length of an image without noise, in noise deviations.

// Lopsided, so that no two poses look alike. The centre of mass stays at the origin.
std::vector<Vector3> Beads(int model) {
  std::vector<Vector3> beads = {{0, 0, 0},     {-9, 2, 1}, {-17, -3, 5}, {-24, 4, 9},  {-8, 11, -6},
                                {-12, 19, -9}, {3, -9, 7}, {1, -13, 16}, {-5, -6, -9}, {-3, 5, 10}};
  const float swing = Radians(14 * model);
  for (const float reach : {10, 18, 26, 33}) {
    beads.push_back({reach * std::cos(swing), reach * std::sin(swing), -reach / 4});
  }
  Vector3 sum;
  for (const Vector3& bead : beads) sum = {sum.x + bead.x, sum.y + bead.y, sum.z + bead.z};
  const float count = beads.size();
  for (Vector3& bead : beads)
    bead = {bead.x - sum.x / count, bead.y - sum.y / count, bead.z - sum.z / count};
  return beads;
}

std::vector<double> Project(const std::vector<Vector3>& beads, const Pose& pose,
                            double defocus_angstrom) {
  const CtfFunction ctf(Ctf{defocus_angstrom, defocus_angstrom});
  const Rotation rotation = RotationOf(pose);
  constexpr int kCentre = kBox / 2;
  std::vector<std::complex<double>> roots(kBox);
  for (int i = 0; i < kBox; ++i) roots[i] = std::polar(1.0, 2 * kPi * i / kBox);
  const auto wave = [&](int cycles, int pixel) {
    return roots[cycles * (pixel - kCentre) & (kBox - 1)];
  };

  std::vector<double> image(kBox * kBox);
  for (int v = 1 - kCentre; v < kCentre; ++v) {
    std::vector<std::complex<double>> row(kBox);
    for (int u = 1 - kCentre; u < kCentre; ++u) {
      const double kx = u / (kBox * SyntheticSet::kPixelAngstrom);
      const double ky = v / (kBox * SyntheticSet::kPixelAngstrom);
      std::complex<double> sum = 0;
      for (const Vector3& bead : beads) {
        const Vector3 r = rotation * bead;
        sum += std::polar(
            1.0,
            -2 * kPi * (kx * (r.x - pose.origin_x_angstrom) + ky * (r.y - pose.origin_y_angstrom)));
      }
      const double x = 2 * kPi * std::hypot(kx, ky) * kBeadRadiusAngstrom + 1e-3;
      sum *= ctf(kx, ky) * 3 * (std::sin(x) - x * std::cos(x)) / (x * x * x);
      for (int i = 0; i < kBox; ++i) row[i] += sum * wave(u, i);
    }
    for (int i = 0; i < kBox * kBox; ++i) image[i] += (row[i % kBox] * wave(v, i / kBox)).real();
  }
  return image;
}

}  // namespace

SyntheticSet::SyntheticSet(const std::vector<int>& counts) {
  std::mt19937 random(1);
  std::uniform_real_distribution<double> uniform(-1, 1);
  std::normal_distribution<double> normal;
  for (size_t model = 0; model < counts.size(); ++model) {
    models.insert(models.end(), counts[model], model);
    model_names.push_back(absl::StrCat("model", model, ".txt"));
    std::string& list = bead_lists.emplace_back();
    for (const auto& [x, y, z] : Beads(model))
      absl::StrAppendFormat(&list, "%g %g %g %g 1\n", x, y, z, kBeadRadiusAngstrom);
  }
  std::ranges::shuffle(models, random);

  std::vector<double> clean;
  for (const int model : models) {
    poses.push_back({180 * uniform(random), Degrees(std::acos(uniform(random))),
                     180 * uniform(random), 2 * normal(random), 2 * normal(random)});
    defocus_angstrom.push_back(std::round(15000 + 5000 * uniform(random)));
    const std::vector<double> image = Project(Beads(model), poses.back(), defocus_angstrom.back());
    clean.insert(clean.end(), image.begin(), image.end());
  }
  double power = 0;
  for (const double value : clean) power += value * value / models.size();
  for (const double value : clean)
    images.push_back(value * kSignal / std::sqrt(power) + normal(random));
}

std::map<std::string, std::string> SyntheticSet::Files() const {
  std::string star = absl::StrCat(
      "data_optics\nloop_\n_rlnOpticsGroup\n_rlnVoltage\n_rlnSphericalAberration\n"
      "_rlnAmplitudeContrast\n_rlnImagePixelSize\n1 300 2.7 0.1 ",
      kPixelAngstrom,
      "\ndata_particles\nloop_\n_rlnImageName\n_rlnOpticsGroup\n_rlnDefocusU\n_rlnDefocusV\n"
      "_rlnAngleRot\n_rlnAngleTilt\n_rlnAnglePsi\n_rlnOriginXAngst\n_rlnOriginYAngst\n_note\n");
  for (size_t i = 0; i < poses.size(); ++i) {
    const auto& [rot, tilt, psi, x, y] = poses[i];
    absl::StrAppendFormat(&star, "%d@particles.mrcs 1 %g %g %g %g %g %g %g 'note %d'\n", i + 1,
                          defocus_angstrom[i], defocus_angstrom[i], rot, tilt, psi, x, y, i + 1);
  }
  std::map<std::string, std::string> files = {
      {"particles.star", star},
      {"particles.mrcs", io::EncodeMrcStack(images, kBox, kPixelAngstrom)}};
  for (size_t i = 0; i < model_names.size(); ++i) files[model_names[i]] = bead_lists[i];
  return files;
}

}  // namespace thaw
