#pragma once

// How exposures are merged, and the transfer function that results (Jensen et al., J. Struct. Biol.
// 194:49, 2016, equations 1 to 3).
//
// With its noise scaled to variance 1, a frame that takes the dose from d₀ to d₁ holds the signal
//
//   g · c,  where  g = 2N (exp(−d₀ / 2N) − exp(−d₁ / 2N)) / √(d₁ − d₀),
//
// c is its CTF and N the critical dose. The weights g c / √Σ (g c)² give the best signal-to-noise
// ratio at each frequency, and leave the noise as it was. thaw multiplies them by the sign of the
// first CTF, so that the result is not phase-flipped and any program may treat it as one exposure.

#include <cmath>
#include <optional>

#include "worker/physics/ctf.h"

namespace thaw {

// The same CTF with its mean defocus in all directions.
inline Ctf Isotropic(Ctf ctf) {
  ctf.defocus_u_angstrom = (ctf.defocus_u_angstrom + ctf.defocus_v_angstrom) / 2;
  ctf.defocus_v_angstrom = ctf.defocus_u_angstrom;
  return ctf;
}

// Frames of equal dose, in electrons per Å², and equal defocus.
struct DoseSeries {
  // A dose of 0 is unknown: frames then count alike, and suffer no damage.
  static DoseSeries Of(int frames, double frame_dose, double earlier_dose) {
    return frame_dose > 0 ? DoseSeries{frames, frame_dose, earlier_dose}
                          : DoseSeries{frames, 1, 0, false};
  }

  // The frames that follow these.
  DoseSeries Then(int more_frames, double their_dose) const {
    return Of(more_frames, damages ? their_dose : 0, earlier_dose + frames * frame_dose);
  }

  // g, for a frame counted from 0.
  double FrameGain(int frame, double frequency) const {
    if (!damages) return std::sqrt(frame_dose);
    const double twice_critical = 2 * CriticalDose(frequency);
    return -twice_critical * std::exp(-(earlier_dose + frame * frame_dose) / twice_critical) *
           std::expm1(-frame_dose / twice_critical) / std::sqrt(frame_dose);
  }

  // √Σ g²: the signal of the frames' weighted sum, before the CTF.
  double Gain(double frequency) const {
    if (!damages) return std::sqrt(frames * frame_dose);
    const double decay = -frame_dose / CriticalDose(frequency);
    return FrameGain(0, frequency) * std::sqrt(std::expm1(frames * decay) / std::expm1(decay));
  }

  // A frame's share of that sum. The earlier dose cancels, and so cannot make it underflow.
  double FrameWeight(int frame, double frequency) const {
    const DoseSeries fresh{frames, frame_dose, 0, damages};
    return fresh.FrameGain(frame, frequency) / fresh.Gain(frequency);
  }

  int frames = 1;
  double frame_dose = 1;
  double earlier_dose = 0;
  bool damages = true;  // False if the dose is not known, and frame_dose only a proportion.
};

// All that a merged micrograph's transfer function needs besides the CTF of its first exposure.
struct MergeRecord {
  struct Second {
    DoseSeries series;
    double defocus_u_angstrom = 0, defocus_v_angstrom = 0, defocus_angle_degrees = 0;
  };

  DoseSeries first;
  std::optional<Second> second;  // Of a focal pair.
};

class MergedCtf {
 public:
  struct Weights {
    float first = 1, second = 0;
  };

  MergedCtf(const Ctf& ctf, const MergeRecord& record)
      : record_(record), first_(ctf), second_(SecondCtf(ctf, record)) {}

  // Of the two exposures' own sums. The second adds nothing beyond its first zero, where an error
  // in its defocus or its alignment would soon reverse its sign.
  Weights WeightsAt(float kx, float ky) const {
    const float second = SecondSignal(kx, ky);
    if (second == 0) return {};
    const float first = first_(kx, ky) * record_.first.Gain(std::hypot(kx, ky));
    const float norm = std::hypot(first, second);
    return {std::abs(first) / norm, (first < 0 ? -second : second) / norm};
  }

  // The effective CTF, scaled so that the first exposure alone, undamaged, would give its own CTF.
  float operator()(float kx, float ky) const {
    const float first = first_(kx, ky) * record_.first.Gain(std::hypot(kx, ky));
    return std::copysign(std::hypot(first, SecondSignal(kx, ky)), first) /
           std::sqrt(record_.first.frames * record_.first.frame_dose);
  }

 private:
  static Ctf SecondCtf(Ctf ctf, const MergeRecord& record) {
    if (!record.second) return ctf;
    ctf.defocus_u_angstrom = record.second->defocus_u_angstrom;
    ctf.defocus_v_angstrom = record.second->defocus_v_angstrom;
    ctf.defocus_angle_degrees = record.second->defocus_angle_degrees;
    return ctf;
  }

  float SecondSignal(float kx, float ky) const {
    // Spherical aberration brings the phase back under π, but never at frequencies this low.
    constexpr float kHighestFrequency = 0.15F;
    const float frequency = std::hypot(kx, ky);
    if (!record_.second || frequency > kHighestFrequency || second_.Phase(kx, ky) >= kPi) return 0;
    return second_(kx, ky) * record_.second->series.Gain(frequency);
  }

  MergeRecord record_;
  CtfFunction first_, second_;
};

}  // namespace thaw
