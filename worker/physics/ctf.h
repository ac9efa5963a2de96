#pragma once

// The contrast transfer function in RELION's convention. For k in 1/Å at azimuth θ,
//
//   d = (U + V)/2 + (U − V)/2 · cos 2(θ − α)
//   χ = π λ d |k|² − (π/2) Cs λ³ |k|⁴ + |k|⁴ (a cos 2θ + b sin 2θ + c cos 4θ + e sin 4θ)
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
  // a, b, c and e, in rad Å⁴: what of the even Zernike terms the members above cannot express.
  float quartic_cos2 = 0, quartic_sin2 = 0, quartic_cos4 = 0, quartic_sin4 = 0;
  // For an image cut from a merged focal pair: the second exposure's mean defocus, else 0, and the
  // two doses in electrons per Å². The gain is isotropic and within a few percent of
  // merged_ctf.h's.
  double second_defocus_angstrom = 0;
  float first_dose = 0, second_dose = 0;
};

// The dose, in electrons per Å², that leaves 1/e of the power at a frequency in 1/Å.
THAW_HOST_DEVICE inline double CriticalDose(double frequency) {
  return 5 + 80 / (frequency * frequency / (0.014 * 0.014) + 1);
}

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
        scale_(ctf.scale),
        first_dose_(ctf.first_dose),
        second_dose_(ctf.second_dose) {
    const double wavelength = WavelengthAngstrom(ctf.voltage_kv);
    const double mean = (ctf.defocus_u_angstrom + ctf.defocus_v_angstrom) / 2;
    const double deviation = (ctf.defocus_u_angstrom - ctf.defocus_v_angstrom) / 2;
    const double angle = 2 * Radians(ctf.defocus_angle_degrees);
    xx_ = kPi * wavelength * (mean + deviation * std::cos(angle));
    yy_ = kPi * wavelength * (mean - deviation * std::cos(angle));
    xy_ = 2 * kPi * wavelength * deviation * std::sin(angle);
    second_quadratic_ = kPi * wavelength * ctf.second_defocus_angstrom;
    const double spherical =
        kPi / 2 * ctf.spherical_aberration_mm * 1e7 * wavelength * wavelength * wavelength;
    xxxx_ = ctf.quartic_cos2 + ctf.quartic_cos4 - spherical;
    xxxy_ = 2 * ctf.quartic_sin2 + 4 * ctf.quartic_sin4;
    xxyy_ = -6 * ctf.quartic_cos4 - 2 * spherical;
    xyyy_ = 2 * ctf.quartic_sin2 - 4 * ctf.quartic_sin4;
    yyyy_ = ctf.quartic_cos4 - ctf.quartic_cos2 - spherical;
  }

  // The argument of the sine. kx and ky are in 1/Å: floats, or vectors that mix with floats.
  template <typename Value>
  THAW_HOST_DEVICE Value Phase(Value kx, Value ky) const {
    const Value xx = kx * kx;
    const Value xy = kx * ky;
    const Value yy = ky * ky;
    return xx * (xx * xxxx_ + xy * xxxy_ + yy * xxyy_ + xx_) + xy * xy_ +
           yy * (xy * xyyy_ + yy * yyyy_ + yy_) + phase_;
  }

  // The factor before the sine, at |k|² = k2.
  THAW_HOST_DEVICE float Envelope(float k2) const {
    return scale_ * (decay_ == 0 ? 1.0F : std::exp(-decay_ * k2)) *
           (second_quadratic_ == 0 ? 1.0F : PairGain(k2));
  }

  THAW_HOST_DEVICE float operator()(float kx, float ky) const {
    return Envelope(kx * kx + ky * ky) * std::sin(Phase(kx, ky));
  }

 private:
  // What the second exposure adds, up to its first zero.
  THAW_HOST_DEVICE float PairGain(float k2) const {
    const float second_phase = second_quadratic_ * k2 + phase_;
    const float first = std::sin((xx_ + yy_) / 2 * k2 + phase_);
    if (second_phase >= kPi || first <= 0) return 1;
    const float rate = 1 / CriticalDose(std::sqrt(k2)), ratio = std::sin(second_phase) / first;
    const float power = -std::expm1(-second_dose_ * rate) / std::expm1(first_dose_ * rate);
    return std::sqrt(1 + power * ratio * ratio);
  }

  float xx_, xy_, yy_, xxxx_, xxxy_, xxyy_, xyyy_, yyyy_, phase_, decay_, scale_;
  float first_dose_, second_dose_, second_quadratic_;
};

}  // namespace thaw
