#pragma once

// The loops of simulated image formation that gain from vectors.

#include <cstdint>
#include <span>

#include "worker/compute/fft.h"
#include "worker/physics/ctf.h"

namespace thaw::cpu {

// Multiplies by the CTF, and moves the image by the given distance.
void ApplyOptics(const Ctf& ctf, double pixel_angstrom, double move_x_pixels, double move_y_pixels,
                 HalfSpectrum& spectrum);

// Independent standard normal numbers, which depend on the seed alone up to rounding.
void FillNormal(uint64_t seed, std::span<float> values);

}  // namespace thaw::cpu
