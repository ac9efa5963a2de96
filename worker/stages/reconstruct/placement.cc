#include "worker/stages/reconstruct/placement.h"

#include <algorithm>
#include <complex>

namespace thaw::reconstruct {
namespace {

bool SameOrigin(const Pose& a, const Pose& b) {
  return a.origin_x_angstrom == b.origin_x_angstrom && a.origin_y_angstrom == b.origin_y_angstrom;
}

bool SameAngles(const Pose& a, const Pose& b) {
  return a.rot_degrees == b.rot_degrees && a.tilt_degrees == b.tilt_degrees &&
         a.psi_degrees == b.psi_degrees;
}

// Moves an image by (x, y) boxes.
void MoveSamples(const SliceFrequencies& frequencies, const SliceSample* from, double x, double y,
                 SliceSample* to) {
  const int last = frequencies.band;
  const auto ramp = [&](double boxes) {
    std::vector<std::complex<float>> waves(2 * last + 1);
    const std::complex<double> step = std::polar(1.0, -2 * kPi * boxes);
    std::complex<double> wave = 1;
    for (int k = 0; k <= last; ++k, wave *= step) {
      waves[last + k] = wave;
      waves[last - k] = std::conj(wave);
    }
    return waves;
  };
  const std::vector<std::complex<float>> along_x = ramp(x), along_y = ramp(y);
  for (int i = 0; i < frequencies.size(); ++i) {
    const std::complex<float> value = std::complex(from[i].real, from[i].imaginary) *
                                      along_x[last + static_cast<int>(frequencies.x[i])] *
                                      along_y[last + static_cast<int>(frequencies.y[i])];
    to[i] = {value.real(), value.imag(), from[i].transfer};
  }
}

}  // namespace

void PlaceAsStated(Slices& slices, Placed& placed) {
  placed.by_particle.resize(slices.size());
  for (int i = 0; i < slices.size(); ++i) placed.by_particle[i] = {{i, 1, slices.entries[i].pose}};
  std::swap(slices.samples, placed.samples);
}

void PlaceAtDraws(const Slices& slices, std::span<const std::vector<Pose>> draws,
                  const SliceFrequencies& frequencies, double box_angstrom, Placed& placed) {
  struct Copy {
    int particle;
    const Pose* pose;
  };
  std::vector<Copy> copies;
  placed.by_particle.assign(slices.size(), {});
  for (int i = 0; i < slices.size(); ++i) {
    std::vector<Placement>& own = placed.by_particle[i];
    const float share = 1.0F / draws[i].size();
    for (const Pose& pose : draws[i]) {
      const auto centred_alike = [&](const Placement& one) { return SameOrigin(one.pose, pose); };
      const auto equal = std::ranges::find_if(own, [&](const Placement& one) {
        return centred_alike(one) && SameAngles(one.pose, pose);
      });
      if (equal != own.end()) {
        equal->share += share;
        continue;
      }
      const auto alike = std::ranges::find_if(own, centred_alike);
      if (alike == own.end()) copies.push_back({i, &pose});
      const int image = alike == own.end() ? copies.size() - 1 : alike->image;
      own.push_back({image, share, pose});
    }
  }
  const int64_t each = frequencies.size();
  placed.samples.resize(copies.size() * each);
#pragma omp parallel for
  for (size_t i = 0; i < copies.size(); ++i) {
    const auto [particle, pose] = copies[i];
    const Pose& stated = slices.entries[particle].pose;
    MoveSamples(frequencies, &slices.samples[particle * each],
                (pose->origin_x_angstrom - stated.origin_x_angstrom) / box_angstrom,
                (pose->origin_y_angstrom - stated.origin_y_angstrom) / box_angstrom,
                &placed.samples[i * each]);
  }
}

}  // namespace thaw::reconstruct
