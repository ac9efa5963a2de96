#pragma once

// Molecules made of Gaussian blobs, and particles simulated from their analytic transforms.

#include <complex>
#include <vector>

#include "worker/stages/likelihood/calibration.h"
#include "worker/stages/likelihood/problem.h"

namespace thaw {

struct Blobby {
  // Lopsided, so that no two poses look alike, and with an arm that can swing.
  static Blobby WithArm(double swing_degrees);

  Blobby Moved(const Vector3& by_angstrom) const;
  // With copies turned about z.
  Blobby WithFold(int order) const;

  std::complex<double> Transform(const Vector3& k_per_angstrom) const;
  Volume Map(int size, double voxel_angstrom) const;

  std::vector<Vector3> centres_angstrom;  // Each blob has unit mass.
  double sigma_angstrom = 3.5;
};

// The truth about a set of particles, of which particle i shows molecule i modulo their number.
struct BlobScene {
  // A path along which the arm swings in small steps.
  static BlobScene WithModels(int count);

  likelihood::Models Models() const;
  // Each has its true pose, and the CTF that a table would state.
  std::vector<likelihood::Particle> Particles(int count) const;
  // What a perfect calibration would find, with a broad mixture for the contrast.
  likelihood::Calibration TrueCalibration() const;

  likelihood::Settings settings{.box_pixels = 24, .pixel_angstrom = 4};
  std::vector<Blobby> molecules = {Blobby::WithArm(0), Blobby::WithArm(15), Blobby::WithArm(40)};
  double signal_to_noise = 10;  // Typical, and negative for dark particles.
  double shift_sigma_angstrom = 2.5;
  double astigmatism_angstrom = 0;
  double phase_shift_degrees = 0;
  double noise_colour = 0;  // How much more noise there is at zero frequency than far from it.
  double band_limit_angstrom = 11;
  double signal_cutoff_angstrom = 0;  // The particles have no finer detail.
};

}  // namespace thaw
