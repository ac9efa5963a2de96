#pragma once

// The contrast transfer function in RELION's convention. For k in 1/Å at azimuth θ,
//
//   d = (U + V)/2 + (U − V)/2 · cos 2(θ − α)
//   χ = π λ d |k|² − (π/2) Cs λ³ |k|⁴
//   CTF = scale · exp(−B |k|²/4) · sin(χ + phase shift + asin(amplitude contrast))
//
// It is positive at low frequency, so positive density gives bright particles.

#include <cmath>

#include "worker/physics/host_device.h"

namespace thaw {

struct Ctf {
  double defocus_u_angstrom = 0;  // Positive means underfocus.
  double defocus_v_angstrom = 0;
  double defocus_angle_degrees = 0;  // Direction of U, from +x toward +y.
  double voltage_kv = 300;
  double spherical_aberration_mm = 2.7;
  double amplitude_contrast = 0.1;
  double phase_shift_degrees = 0;
  double b_factor_angstrom2 = 0;
  double scale = 1;
};

THAW_HOST_DEVICE inline double WavelengthAngstrom(double voltage_kv) {
  const double volts = voltage_kv * 1e3;
  return 12.2643247 / std::sqrt(volts * (1 + 0.978466e-6 * volts));
}

// A Ctf reduced to polynomial coefficients, for evaluation at many frequencies.
class CtfFunction {
 public:
  THAW_HOST_DEVICE explicit CtfFunction(const Ctf& ctf)
      : phase_(Radians(ctf.phase_shift_degrees) + std::asin(ctf.amplitude_contrast)),
        decay_(ctf.b_factor_angstrom2 / 4),
        scale_(ctf.scale) {
    const double wavelength = WavelengthAngstrom(ctf.voltage_kv);
    const double mean = (ctf.defocus_u_angstrom + ctf.defocus_v_angstrom) / 2;
    const double deviation = (ctf.defocus_u_angstrom - ctf.defocus_v_angstrom) / 2;
    const double angle = 2 * Radians(ctf.defocus_angle_degrees);
    xx_ = kPi * wavelength * (mean + deviation * std::cos(angle));
    yy_ = kPi * wavelength * (mean - deviation * std::cos(angle));
    xy_ = 2 * kPi * wavelength * deviation * std::sin(angle);
    quartic_ = kPi / 2 * ctf.spherical_aberration_mm * 1e7 * wavelength * wavelength * wavelength;
  }

  // kx and ky are in 1/Å.
  THAW_HOST_DEVICE float operator()(float kx, float ky) const {
    const float k2 = kx * kx + ky * ky;
    const float chi = xx_ * kx * kx + xy_ * kx * ky + yy_ * ky * ky - quartic_ * k2 * k2;
    return scale_ * (decay_ == 0 ? 1.0F : std::exp(-decay_ * k2)) * std::sin(chi + phase_);
  }

 private:
  float xx_, xy_, yy_, quartic_, phase_, decay_, scale_;
};

}  // namespace thaw
