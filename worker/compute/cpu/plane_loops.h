#pragma once

// The loops of cpu/planes.cc, and the small ones that a fit repeats for each vesicle.

#include <complex>
#include <span>

#include "worker/compute/planes.h"

namespace thaw::cpu {

void PaintStamp(const Stamp& stamp, Plane& plane);

// One ray from (x, y), in pixels.
struct Ray {
  float x = 0, y = 0, cosine = 1, sine = 0;
  float outline = 0;  // Where it crosses the outline.
};

struct Bounds {
  float left = 0, top = 0, right = 0, bottom = 0;
};

// Samples each ray at `count` distances, given on the circle as first + i · step. `seen` is 1
// where the distance is positive and the point lies within the bounds; elsewhere both are 0.
void SampleRays(const Plane& plane, const Bounds& bounds, const WallMap& map,
                std::span<const Ray> rays, float first, float step, int count, float* values,
                float* seen);

// to[x] = from[x] · scale · gain(|k|), where k = (x · step_x, y) in cycles per pixel.
void FilterRow(const RadialGain& gain, float step_x, float y, float scale,
               std::span<const std::complex<float>> from, std::complex<float>* to);

// sum[x] += line[x] · phases[x] · phase.
void AddTurned(std::span<const std::complex<float>> line, const std::complex<float>* phases,
               std::complex<float> phase, std::complex<float>* sum);

// As Planes::Warp, into a plane of any size.
void Warp(const Plane& from, const AffineMap& map, Plane& to);

void KeepLargest(const Plane& candidate, int filter, PlaneSpectrum::Best& best);

}  // namespace thaw::cpu
