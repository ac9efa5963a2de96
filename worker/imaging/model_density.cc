// The transform to reproduce is F(k) = Σ_j w_j f_j(|k|) exp(−2πi k·r_j).
//
// 1. Within the band the shapes' transforms span few dimensions: f_j ≈ Σ_b c_jb φ_b.
// 2. For each b, the sum over j is a non-uniform FFT: spread the points with a Kaiser–Bessel
//    kernel, transform, and divide by the kernel's transform.
// 3. Add up the terms, taper from the band's edge to the grid's Nyquist frequency, and invert.

#include "worker/imaging/model_density.h"

#include <fftw3.h>

#include <algorithm>
#include <cmath>
#include <complex>
#include <memory>
#include <numeric>

#include "worker/compute/plane_fft.h"
#include "worker/physics/host_device.h"

namespace thaw {
namespace {

// In cycles per voxel. The rest, up to 1/2, is room for the taper and keeps aliases out.
constexpr double kBandEdge = 0.4;
// With these the nearest alias of a frequency in the band is under 1/2,000 of it.
constexpr int kKernelVoxels = 8;
constexpr double kKernelBeta = 14.8;
constexpr int kKernelSteps = 2048;  // Per voxel, in its table.
// The taper's ripples reach about this far from an atom.
constexpr int kMarginVoxels = 8;
constexpr int kRadialSteps = 256;  // From 0 to the Nyquist frequency.
constexpr double kShapeTolerance = 3e-4;

using Profile = std::array<double, kRadialSteps + 1>;
using Taps = std::array<float, kKernelVoxels>;

// Row s holds the weights of eight voxels for a point s / kKernelSteps past the fourth of them.
const std::vector<Taps>& KernelTable() {
  static const std::vector<Taps> table = [] {
    std::vector<Taps> rows(kKernelSteps + 1);
    for (int step = 0; step <= kKernelSteps; ++step) {
      for (int tap = 0; tap < kKernelVoxels; ++tap) {
        const double x =
            2 * (tap + 1 - static_cast<double>(step) / kKernelSteps) / kKernelVoxels - 1;
        rows[step][tap] =
            std::cyl_bessel_i(0, kKernelBeta * std::sqrt(1 - x * x)) / std::sinh(kKernelBeta);
      }
    }
    return rows;
  }();
  return table;
}

double KernelTransform(double cycles_per_voxel) {
  const double phase = kPi * kKernelVoxels * cycles_per_voxel;
  const double root = std::sqrt(kKernelBeta * kKernelBeta - phase * phase);
  return kKernelVoxels * std::sinh(root) / root / std::sinh(kKernelBeta);
}

double Dot(const Profile& a, const Profile& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

// One term of step 1.
struct Component {
  Profile profile;
  std::vector<float> coefficients;  // By shape.
};

// Gram–Schmidt on the tapered transforms, each time taking the one that is worst served so far.
std::vector<Component> Decompose(const std::vector<Shape>& shapes, double voxel_angstrom) {
  std::vector<Profile> residuals(shapes.size());
  for (int step = 0; step <= kRadialSteps; ++step) {
    const double cycles = 0.5 * step / kRadialSteps;
    const double taper =
        (1 + std::cos(kPi * std::max(0.0, cycles - kBandEdge) / (0.5 - kBandEdge))) / 2;
    for (size_t i = 0; i < shapes.size(); ++i) {
      residuals[i][step] = taper * shapes[i].transform(cycles / voxel_angstrom);
    }
  }
  const auto power = [](const Profile& profile) { return Dot(profile, profile); };
  const double floor =
      kShapeTolerance * kShapeTolerance * power(std::ranges::max(residuals, {}, power));
  std::vector<Component> components;
  for (;;) {
    Component component{.profile = std::ranges::max(residuals, {}, power)};
    const double own = power(component.profile);
    if (!(own > floor)) return components;
    for (Profile& residual : residuals) {
      const double coefficient = Dot(residual, component.profile) / own;
      component.coefficients.push_back(coefficient);
      for (int step = 0; step <= kRadialSteps; ++step) {
        residual[step] -= coefficient * component.profile[step];
      }
    }
    components.push_back(std::move(component));
  }
}

// A cube that is transformed in place, so its rows are padded to size + 2 values.
class Grid {
 public:
  explicit Grid(int size) : size_(size), values_(fftwf_alloc_real(count()), fftwf_free) {
    if (values_ == nullptr) throw std::bad_alloc();
    Clear();
  }

  void Clear() { std::fill_n(values_.get(), count(), 0.0F); }
  float* Row(int64_t y, int64_t z) { return values_.get() + (z * size_ + y) * (size_ + 2); }
  std::complex<float>* SpectrumRow(int y, int z) {
    return reinterpret_cast<std::complex<float>*>(Row(y, z));
  }

  void Transform(int direction) {
    fftwf_make_planner_thread_safe();
    float* real = values_.get();
    auto* spectrum = reinterpret_cast<fftwf_complex*>(real);
    fftwf_plan plan =
        direction == FFTW_FORWARD
            ? fftwf_plan_dft_r2c_3d(size_, size_, size_, real, spectrum, FFTW_ESTIMATE)
            : fftwf_plan_dft_c2r_3d(size_, size_, size_, spectrum, real, FFTW_ESTIMATE);
    fftwf_execute(plan);
    fftwf_destroy_plan(plan);
  }

 private:
  int64_t count() const { return int64_t{size_} * size_ * (size_ + 2); }

  int size_;
  std::unique_ptr<float, void (*)(void*)> values_;
};

void Spread(const ScattererModel& model, const Component& component, const Volume& volume,
            Grid& grid) {
  const std::vector<Taps>& table = KernelTable();
  const int centre = volume.size / 2;
  for (const Scatterer& scatterer : model.scatterers) {
    std::array<int, 3> first{};
    std::array<Taps, 3> taps{};
    for (int axis = 0; axis < 3; ++axis) {
      const double place = scatterer.position_angstrom[axis] / volume.voxel_angstrom + centre;
      const int below = static_cast<int>(place);
      first[axis] = below + 1 - kKernelVoxels / 2;
      taps[axis] = table[std::lround((place - below) * kKernelSteps)];
    }
    const float weight = scatterer.weight * component.coefficients[scatterer.shape];
    for (int z = 0; z < kKernelVoxels; ++z) {
      for (int y = 0; y < kKernelVoxels; ++y) {
        float* row = grid.Row(first[1] + y, first[2] + z) + first[0];
        const float factor = weight * taps[2][z] * taps[1][y];
#pragma omp simd
        for (int x = 0; x < kKernelVoxels; ++x) row[x] += factor * taps[0][x];
      }
    }
  }
}

// sum += term · profile / the kernel's transform, scaled so that the inverse gives a density.
void Accumulate(Grid& term, const Profile& profile, const Volume& volume, Grid& sum) {
  const int size = volume.size;
  const int half = size / 2;
  std::vector<float> by_squared_radius(half * half);
  for (int squared = 0; squared < half * half; ++squared) {
    const double place = std::sqrt(squared) / half * kRadialSteps;
    const int step = static_cast<int>(place);
    by_squared_radius[squared] = std::lerp(profile[step], profile[step + 1], place - step);
  }
  std::vector<float> by_axis(half + 1);
  for (int k = 0; k <= half; ++k) {
    by_axis[k] =
        1 / (KernelTransform(static_cast<double>(k) / size) * size * volume.voxel_angstrom);
  }
  for (int z = 0; z < size; ++z) {
    for (int y = 0; y < size; ++y) {
      const int kz = std::min(z, size - z);
      const int ky = std::min(y, size - y);
      const int across = ky * ky + kz * kz;
      const std::complex<float>* from = term.SpectrumRow(y, z);
      std::complex<float>* to = sum.SpectrumRow(y, z);
      for (int kx = 0; across + kx * kx < half * half; ++kx) {
        to[kx] += from[kx] *
                  (by_squared_radius[across + kx * kx] * by_axis[kx] * by_axis[ky] * by_axis[kz]);
      }
    }
  }
}

}  // namespace

Shape SphereShape(double radius_angstrom) {
  const auto transform = [radius_angstrom](double k) {
    const double x = 2 * kPi * k * radius_angstrom;
    return x < 1e-3 ? 1 : 3 * (std::sin(x) - x * std::cos(x)) / (x * x * x);
  };
  return {transform, radius_angstrom};
}

Volume ModelDensity(const ScattererModel& model, double resolution_angstrom) {
  double reach_angstrom = 0;
  for (const Scatterer& scatterer : model.scatterers) {
    for (const double coordinate : scatterer.position_angstrom) {
      reach_angstrom = std::max(
          reach_angstrom, std::abs(coordinate) + model.shapes[scatterer.shape].radius_angstrom);
    }
  }
  Volume volume{.voxel_angstrom = kBandEdge * resolution_angstrom};
  const int size = SmoothFftSize(
      2 * (static_cast<int>(reach_angstrom / volume.voxel_angstrom) + 1 + kMarginVoxels));
  volume.size = size;

  Grid sum(size);
  if (!model.scatterers.empty()) {
    Grid term(size);
    for (const Component& component : Decompose(model.shapes, volume.voxel_angstrom)) {
      term.Clear();
      Spread(model, component, volume, term);
      term.Transform(FFTW_FORWARD);
      Accumulate(term, component.profile, volume, sum);
    }
  }
  sum.Transform(FFTW_BACKWARD);
  volume.values.reserve(int64_t{size} * size * size);
  for (int z = 0; z < size; ++z) {
    for (int y = 0; y < size; ++y) {
      volume.values.insert(volume.values.end(), sum.Row(y, z), sum.Row(y, z) + size);
    }
  }
  return volume;
}

}  // namespace thaw
