#pragma once

// RELION's higher-order optics (Zivanov, Nakane and Scheres, IUCrJ 7, 2020). With k' = M k, where M
// is the magnification matrix, the stored image's transform at k is
//
//   CTF(k') · exp(i · odd(k')) · Map(Aᵀ k') · exp(2πi k·origin)
//
// and even(k') is subtracted from the argument of the CTF's sine. Beam tilt is a part of odd().

#include <array>
#include <complex>
#include <vector>

#include "worker/physics/ctf.h"
#include "worker/physics/pose.h"

namespace thaw::io {

using Matrix2 = std::array<double, 4>;  // Row by row.

inline Matrix2 Inverse(const Matrix2& m) {
  const double determinant = m[0] * m[3] - m[1] * m[2];
  return {m[3] / determinant, -m[1] / determinant, -m[2] / determinant, m[0] / determinant};
}

struct Aberrations {
  // Coefficients in radians, of polynomials in the frequency in 1/Å, in RELION's order.
  std::vector<double> odd_zernike, even_zernike;
  Matrix2 magnification{1, 0, 0, 1};
};

// Whether the odd terms stop at degree 7 and the even ones at degree 4.
bool IsModelled(const Aberrations& aberrations);

// A sum of Zernike terms as Σ Re(c(m, p) · (kx + i ky)^m) · |k|^2p.
class ZernikeSum {
 public:
  static ZernikeSum Odd(const Aberrations& aberrations) { return {aberrations.odd_zernike, 1}; }
  static ZernikeSum Even(const Aberrations& aberrations) { return {aberrations.even_zernike, 0}; }

  bool empty() const { return terms_.empty(); }
  std::complex<double> Coefficient(int m, int p) const;
  double operator()(double kx, double ky) const;

 private:
  struct Term {
    int m, p;
    std::complex<double> coefficient;
  };

  ZernikeSum(const std::vector<double>& coefficients, int first_degree);

  std::vector<Term> terms_;
};

// Adds linear·k + |k|² · coma·k to the odd phase.
void AddOddPhase(const std::array<double, 2>& linear_angstrom,
                 const std::array<double, 2>& coma_angstrom3, Aberrations& aberrations);

// The coma, in rad Å³, for each Å of Cs × beam tilt.
inline double ComaPerTiltAngstrom(double voltage_kv) {
  return -2 * kPi * std::pow(WavelengthAngstrom(voltage_kv), 2);
}

// cryoSPARC's fields in Å, for k at azimuth θ. They have the signs of its tilt and its Cs:
//
//   odd  = −(2π/3) λ² |k|³ (t₀ cos 3θ + t₁ sin 3θ)
//   even = 2π λ³ |k|⁴ (t₀ cos 2θ + t₁ sin 2θ) + (π/2) λ³ |k|⁴ (t₂ cos 4θ + t₃ sin 4θ)
//
// These give the radians, at |k| = 1/Å, for each Å of a field's value.
inline double TrefoilPerAngstrom(double voltage_kv) { return ComaPerTiltAngstrom(voltage_kv) / 3; }
inline double TetrafoilPerAngstrom(double voltage_kv, int index) {
  return (index < 2 ? 2 * kPi : kPi / 2) * std::pow(WavelengthAngstrom(voltage_kv), 3);
}

// The Ctf that includes these even terms. It is exact.
Ctf WithEvenTerms(Ctf ctf, const ZernikeSum& even);

// The pose in the image once it has been resampled at k' = M k. With M's inverse, the way back.
Pose Magnified(Pose pose, const Matrix2& magnification);

}  // namespace thaw::io
