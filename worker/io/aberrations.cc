#include "worker/io/aberrations.h"

#include <cmath>
#include <cstdlib>

namespace thaw::io {
namespace {

constexpr double kTolerableRadians = 0.3;

double Zernike(int m, int n, double radius, double azimuth) {
  const auto factorial = [](int i) { return std::tgamma(i + 1); };
  const int low = (n - std::abs(m)) / 2;
  double radial = 0;
  for (int i = 0; i <= low; ++i) {
    radial += (i % 2 == 0 ? 1 : -1) * factorial(n - i) * std::pow(radius, n - 2 * i) /
              (factorial(i) * factorial(n - low - i) * factorial(low - i));
  }
  return radial * (m >= 0 ? std::cos(m * azimuth) : std::sin(-m * azimuth));
}

// Terms run through n = first_degree, first_degree + 2, ... and within each m = −n, −n + 2, ..., n.
double ZernikeSum(const std::vector<double>& coefficients, int first_degree, double radius,
                  double azimuth) {
  double sum = 0;
  int n = first_degree;
  int m = -n;
  for (const double coefficient : coefficients) {
    sum += coefficient * Zernike(m, n, radius, azimuth);
    m += 2;
    if (m > n) {
      n += 2;
      m = -n;
    }
  }
  return sum;
}

double SquaredPhaseError(const Aberrations& aberrations, const Ctf& ctf, double radius_angstrom,
                         double k, double azimuth) {
  const double wavelength = WavelengthAngstrom(ctf.voltage_kv);
  const double kx = k * std::cos(azimuth);
  const double ky = k * std::sin(azimuth);
  const auto [tilt_x, tilt_y] = aberrations.beam_tilt_mrad;
  const double coma = 2 * kPi * ctf.spherical_aberration_mm * 1e7 * wavelength * wavelength * k *
                      k * (kx * tilt_x + ky * tilt_y) * 1e-3;
  const double odd = ZernikeSum(aberrations.odd_zernike, 1, k, azimuth);
  const double even = ZernikeSum(aberrations.even_zernike, 0, k, azimuth);
  // A wrong magnification displaces the density, and the rings of the CTF.
  const auto& matrix = aberrations.magnification;
  const double dx = (matrix[0] - 1) * kx + matrix[1] * ky;
  const double dy = matrix[2] * kx + (matrix[3] - 1) * ky;
  // A ball's points lie, in rms, 1/√5 of its radius from the centre along any one axis.
  const double displacement = 2 * kPi * std::hypot(dx, dy) * radius_angstrom / std::sqrt(5);
  const double rings = 2 * kPi * wavelength * ctf.defocus_u_angstrom * (kx * dx + ky * dy);
  return coma * coma + odd * odd + even * even + displacement * displacement + rings * rings;
}

}  // namespace

double HarmlessResolutionAngstrom(const Aberrations& aberrations, const Ctf& ctf,
                                  double particle_radius_angstrom) {
  constexpr int kDirections = 12;  // Over half a turn, since each error's square is even.
  constexpr int kSteps = 200;
  for (int step = 1; step <= kSteps; ++step) {
    const double k = static_cast<double>(step) / kSteps;
    double sum = 0;
    for (int i = 0; i < kDirections; ++i) {
      sum +=
          SquaredPhaseError(aberrations, ctf, particle_radius_angstrom, k, kPi * i / kDirections);
    }
    if (std::sqrt(sum / kDirections) > kTolerableRadians) return 1 / k;
  }
  return 0;
}

}  // namespace thaw::io
