#pragma once

// Light work on micrographs, which stays on the host.

#include <complex>
#include <span>
#include <vector>

#include "worker/compute/planes.h"

namespace thaw {

// Keeps pixel 0 in place, and crops or pads with zeros.
Plane Resized(const Plane& plane, int width, int height);

// Makes a plane periodic whose image is only the first `width` × `height` pixels: reflections of
// opposite edges are blended across the rest.
void MirrorIntoMargin(int width, int height, Plane& plane);

// Pixel j of the result lies at 2j of the original.
Plane Halved(const Plane& plane);

// For planes of one size.
void AddTo(const Plane& term, float factor, Plane& sum);

// Writes (value − mean) / unit, clipped at ±`limit`, into the start of a plane that is no smaller.
// A value that is not finite becomes 0.
void Standardize(const Plane& from, float mean, float unit, float limit, Plane& to);

// The mean of Re(first · conj(second)) per pixel, about the multiples of `step` cycles per pixel up
// to the Nyquist frequency. White noise of variance 1 has power 1.
std::vector<float> RadialProduct(std::span<const std::complex<float>> first,
                                 std::span<const std::complex<float>> second, int width, int height,
                                 float step);

// The upper of two middle values; 0 if there are none.
float Median(std::vector<float> values);

}  // namespace thaw
