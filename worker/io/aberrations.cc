#include "worker/io/aberrations.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>

namespace thaw::io {

bool IsModelled(const Aberrations& aberrations) {
  const auto stops_at = [](const std::vector<double>& terms, size_t count) {
    return std::all_of(terms.begin() + std::min(count, terms.size()), terms.end(),
                       [](double term) { return term == 0; });
  };
  return stops_at(aberrations.odd_zernike, 2 + 4 + 6 + 8) &&
         stops_at(aberrations.even_zernike, 1 + 3 + 5);
}

// Terms run through n = first_degree, first_degree + 2, ... and within each m = −n, −n + 2, ..., n.
// A negative m stands for the sine.
ZernikeSum::ZernikeSum(const std::vector<double>& coefficients, int first_degree) {
  const auto factorial = [](int i) { return std::tgamma(i + 1); };
  int n = first_degree;
  int signed_m = -n;
  for (const double coefficient : coefficients) {
    const int m = std::abs(signed_m);
    const int top = (n - m) / 2;
    for (int i = 0; coefficient != 0 && i <= top; ++i) {
      const double radial = (i % 2 == 0 ? 1 : -1) * factorial(n - i) /
                            (factorial(i) * factorial(n - top - i) * factorial(top - i));
      auto term = std::ranges::find_if(
          terms_, [&](const Term& own) { return own.m == m && own.p == top - i; });
      if (term == terms_.end()) term = terms_.insert(term, {m, top - i});
      term->coefficient += coefficient * radial * (signed_m < 0 ? std::complex(0.0, -1.0) : 1.0);
    }
    signed_m += 2;
    if (signed_m > n) {
      n += 2;
      signed_m = -n;
    }
  }
}

std::complex<double> ZernikeSum::Coefficient(int m, int p) const {
  const auto term =
      std::ranges::find_if(terms_, [&](const Term& own) { return own.m == m && own.p == p; });
  return term == terms_.end() ? 0.0 : term->coefficient;
}

double ZernikeSum::operator()(double kx, double ky) const {
  double sum = 0;
  for (const auto& [m, p, coefficient] : terms_) {
    std::complex<double> value = coefficient;
    for (int i = 0; i < m; ++i) value *= std::complex(kx, ky);
    for (int i = 0; i < p; ++i) value *= kx * kx + ky * ky;
    sum += value.real();
  }
  return sum;
}

// Terms 1 and 0 are kx and ky. Terms 4 and 3 are those times 3|k|² − 2.
void AddOddPhase(const std::array<double, 2>& linear_angstrom,
                 const std::array<double, 2>& coma_angstrom3, Aberrations& aberrations) {
  if (linear_angstrom == coma_angstrom3 && coma_angstrom3 == std::array<double, 2>{}) return;
  std::vector<double>& terms = aberrations.odd_zernike;
  terms.resize(std::max<size_t>(terms.size(), 6));
  for (int axis = 0; axis < 2; ++axis) {
    terms[1 - axis] += linear_angstrom[axis] + 2 * coma_angstrom3[axis] / 3;
    terms[4 - axis] += coma_angstrom3[axis] / 3;
  }
}

Ctf WithEvenTerms(Ctf ctf, const ZernikeSum& even) {
  if (even.empty()) return ctf;
  const double wavelength = WavelengthAngstrom(ctf.voltage_kv);
  const double mean = (ctf.defocus_u_angstrom + ctf.defocus_v_angstrom) / 2 -
                      even.Coefficient(0, 1).real() / (kPi * wavelength);
  const std::complex<double> astigmatism =
      (ctf.defocus_u_angstrom - ctf.defocus_v_angstrom) / 2 *
          std::polar(1.0, -2 * Radians(ctf.defocus_angle_degrees)) -
      even.Coefficient(2, 0) / (kPi * wavelength);
  ctf.defocus_u_angstrom = mean + std::abs(astigmatism);
  ctf.defocus_v_angstrom = mean - std::abs(astigmatism);
  ctf.defocus_angle_degrees = -Degrees(std::arg(astigmatism)) / 2;
  ctf.phase_shift_degrees -= Degrees(even.Coefficient(0, 0).real());
  ctf.spherical_aberration_mm +=
      even.Coefficient(0, 2).real() / (kPi / 2 * 1e7 * std::pow(wavelength, 3));
  ctf.quartic_cos2 -= even.Coefficient(2, 1).real();
  ctf.quartic_sin2 += even.Coefficient(2, 1).imag();
  ctf.quartic_cos4 -= even.Coefficient(4, 0).real();
  ctf.quartic_sin4 += even.Coefficient(4, 0).imag();
  return ctf;
}

// k·origin = k'·M⁻ᵀ origin.
Pose Magnified(Pose pose, const Matrix2& magnification) {
  const Matrix2 inverse = Inverse(magnification);
  const double x = pose.origin_x_angstrom;
  const double y = pose.origin_y_angstrom;
  pose.origin_x_angstrom = inverse[0] * x + inverse[2] * y;
  pose.origin_y_angstrom = inverse[1] * x + inverse[3] * y;
  return pose;
}

}  // namespace thaw::io
