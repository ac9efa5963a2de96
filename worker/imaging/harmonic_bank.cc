#include "worker/imaging/harmonic_bank.h"

#include <Eigen/Eigenvalues>
#include <algorithm>
#include <cmath>
#include <limits>

#include "worker/compute/gemm.h"

namespace thaw {
namespace {

// Radial functions with a smaller share of the power are dropped.
constexpr double kSmallestShare = 1e-4;

// The lattice's points grouped by their distance from the origin.
struct Rings {
  std::vector<int> of_point;
  std::vector<double> radius_per_angstrom;
  std::vector<double> amplitude;  // The root of the ring's typical weight.
};

Rings FindRings(const FrequencyLattice& lattice, const BankDesign& design) {
  Rings rings;
  const int points = std::min<int>(design.chunks * kChunk, lattice.points.size());
  for (int i = 0; i < points; ++i) {
    if (i == 0 || lattice.Magnitude(i) > 1.0001 * rings.radius_per_angstrom.back()) {
      rings.radius_per_angstrom.push_back(lattice.Magnitude(i));
      rings.amplitude.push_back(0);
    }
    rings.of_point.push_back(rings.amplitude.size() - 1);
    rings.amplitude.back() += design.typical_weight[i];
  }
  // A particle's CTF has other zeros than the typical one, so no ring is given up.
  const double floor = 0.02 * *std::max_element(rings.amplitude.begin(), rings.amplitude.end());
  for (double& amplitude : rings.amplitude) amplitude = std::sqrt(std::max(amplitude, floor));
  return rings;
}

// Returns [view][ring][n][real, imaginary]. Half a ring is enough, since T(−k) is T(k) conjugated.
std::vector<float> RingHarmonics(const Projector& projector, const Lanes& mixture,
                                 const Rings& rings, std::span<const Rotation> views,
                                 int harmonics) {
  const int angles = harmonics + 2;
  Frequencies frequencies;
  for (const double radius : rings.radius_per_angstrom) {
    for (int j = 0; j < angles; ++j) {
      frequencies.x.push_back(radius * std::cos(kPi * j / angles));
      frequencies.y.push_back(radius * std::sin(kPi * j / angles));
    }
  }
  const int samples = frequencies.x.size();
  FillLastChunk(frequencies);

  // Even harmonics come from the real part, odd ones from the imaginary part.
  std::vector<float> dft(2 * angles * 2 * harmonics);
  for (int j = 0; j < angles; ++j) {
    for (int n = 0; n < harmonics; ++n) {
      const std::complex<double> wave =
          std::polar(1.0 / angles, kPi / 2 * (n % 2) - kPi * j * n / angles);
      float* entry = &dft[((2 * j + n % 2) * harmonics + n) * 2];
      entry[0] = wave.real();
      entry[1] = wave.imag();
    }
  }

  const int ring_count = rings.amplitude.size();
  std::vector<float> result(views.size() * ring_count * 2 * harmonics);
  std::vector<float> mixed(2 * samples);
  for (size_t view = 0; view < views.size(); ++view) {
    const SliceValues slice = projector.Cut(frequencies, frequencies.chunks(), views[view]);
    using LaneVector = Eigen::Map<const Eigen::Vector<float, kLanes>>;
    const LaneVector weights(mixture.data());
    for (int i = 0; i < samples; ++i) {
      mixed[2 * i] = weights.dot(LaneVector(slice.real[i].data()));
      mixed[2 * i + 1] = weights.dot(LaneVector(slice.imaginary[i].data()));
    }
    Multiply(ring_count, 2 * harmonics, 2 * angles, mixed.data(), dft.data(),
             &result[view * ring_count * 2 * harmonics]);
  }
  return result;
}

// One radial function of one harmonic.
struct Component {
  int n = 0;
  Eigen::VectorXd radial;      // Per ring.
  Eigen::VectorXd amplitudes;  // [view][real, imaginary]
};

std::vector<Component> Compress(const std::vector<float>& values, const Rings& rings, int views,
                                int harmonics) {
  const int ring_count = rings.amplitude.size();
  const Eigen::Map<const Eigen::VectorXd> amplitude(rings.amplitude.data(), ring_count);
  std::vector<Component> components;
  double total = 0;
  for (int n = 0; n < harmonics; ++n) {
    Eigen::MatrixXd weighted(ring_count, 2 * views);
    for (int column = 0; column < 2 * views; ++column) {
      for (int ring = 0; ring < ring_count; ++ring) {
        weighted(ring, column) =
            amplitude[ring] *
            values[((int64_t{column / 2} * ring_count + ring) * harmonics + n) * 2 + column % 2];
      }
    }
    const Eigen::SelfAdjointEigenSolver<Eigen::MatrixXd> solver(weighted * weighted.transpose());
    // The low harmonics come first and hold most of the power.
    total += solver.eigenvalues().sum();
    for (int q = ring_count - 1; q >= 0 && solver.eigenvalues()[q] > kSmallestShare * total; --q) {
      const Eigen::VectorXd vector = solver.eigenvectors().col(q);
      components.push_back({n, vector.cwiseQuotient(amplitude), weighted.transpose() * vector});
    }
  }
  return components;
}

}  // namespace

search::HarmonicBank BuildHarmonicBank(const Projector& projector, const Lanes& mixture,
                                       const FrequencyLattice& lattice, const BankDesign& design) {
  const Rings rings = FindRings(lattice, design);
  search::HarmonicBank bank{.ring_of_point = rings.of_point,
                            .shift_log_weight = design.shift_log_weights};
  const int ring_count = rings.amplitude.size();
  const int views = design.views.size();
  const int harmonics = 2 * kPi * design.radius_angstrom * rings.radius_per_angstrom.back() + 4;
  const std::vector<float> values =
      RingHarmonics(projector, mixture, rings, design.views, harmonics);
  const std::vector<Component> components = Compress(values, rings, views, harmonics);
  const int count = components.size();

  bank.turns = design.turns;
  bank.harmonic_end.resize(components.empty() ? 2 : (components.back().n + 2) / 2 * 2);
  for (const Component& component : components) {
    for (size_t n = component.n; n < bank.harmonic_end.size(); ++n) {
      ++bank.harmonic_end[n];
    }
  }
  for (int turn = 0; turn < design.turns / 4; ++turn) {
    for (size_t n = 0; n < bank.harmonic_end.size(); ++n) {
      const double phase = n * (turn + 0.5) * 2 * kPi / design.turns;
      bank.waves.push_back(std::cos(phase));
      bank.waves.push_back(-std::sin(phase));
    }
  }

  const int blocks = (views + kLanes - 1) / kLanes;
  bank.coefficients.resize(blocks * 2 * count);
  bank.ring_power.resize(blocks * ring_count);
  bank.log_weight.resize(blocks, Lanes::Filled(-std::numeric_limits<float>::infinity()));
  for (int view = 0; view < views; ++view) {
    const int block = view / kLanes;
    const int lane = view % kLanes;
    bank.log_weight[block][lane] = design.view_log_weights[view];
    for (int i = 0; i < 2 * count; ++i) {
      bank.coefficients[block * 2 * count + i][lane] =
          components[i / 2].amplitudes[2 * view + i % 2];
    }
    for (int ring = 0; ring < ring_count; ++ring) {
      const float* value = &values[(int64_t{view} * ring_count + ring) * 2 * harmonics];
      float& power = bank.ring_power[block * ring_count + ring][lane];
      for (int i = 0; i < 2 * harmonics; ++i) power += (i < 2 ? 1 : 2) * value[i] * value[i];
    }
  }

  // Harmonics ±n together meet 2 Re Y if n is even, and −2i Im Y if it is odd.
  const int points = bank.ring_of_point.size();
  bank.projection.resize(2 * points * 2 * count);
  for (int point = 0; point < points; ++point) {
    const double angle = std::atan2(lattice.frequencies.y[point], lattice.frequencies.x[point]);
    for (int i = 0; i < count; ++i) {
      const int n = components[i].n;
      const std::complex<double> wave = (n == 0 ? 1 : 2) *
                                        components[i].radial[bank.ring_of_point[point]] *
                                        std::polar(1.0, n * angle - kPi / 2 * (n % 2));
      float* entry = &bank.projection[((2 * point + n % 2) * count + i) * 2];
      entry[0] = wave.real();
      entry[1] = wave.imag();
    }
  }
  for (const Shift& shift : design.shifts) {
    for (int point = 0; point < points; ++point) {
      bank.ramps.push_back(
          std::polar<float>(1, -2 * kPi *
                                   (lattice.frequencies.x[point] * shift.x_angstrom +
                                    lattice.frequencies.y[point] * shift.y_angstrom)));
    }
  }
  return bank;
}

}  // namespace thaw
