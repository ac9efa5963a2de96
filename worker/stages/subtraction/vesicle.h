#pragma once

// One vesicle. Lengths are in ångströms, measured from the centre of pixel 0, and angles run from
// +x toward +y. The outline follows the middle of the bilayer:
//
//   R(α) = radius + Σ (aₙ cos nα + bₙ sin nα), for n from 2
//
// and the membrane's strength along it is amplitude + Σ (cₙ cos nα + dₙ sin nα), for n from 1.

#include <array>
#include <vector>

#include "worker/stages/subtraction/matrix.h"

namespace thaw::subtraction {

inline constexpr int kMaxOrder = 16;
inline constexpr int kMaxShadingOrder = 8;
inline constexpr int kMaxComponents = 48;

struct Vesicle {
  float x = 0, y = 0, radius = 0;
  std::array<float, 2 * (kMaxOrder - 1)> bulges{};  // a₂, b₂, a₃, …
  float amplitude = 0;
  std::array<float, 2 * kMaxShadingOrder> shading{};  // c₁, d₁, c₂, …
  // Coordinates in the statistical model, in standard deviations.
  std::array<float, kMaxComponents> components{};

  // The radius of the sphere whose projection is bent to the outline, in knots. It stays fixed
  // during an alignment.
  int ring = 0;

  // What the last fit found.
  float score = 0;     // √(2 · log posterior odds against no vesicle): a signal-to-noise ratio.
  float energy = 0;    // Of the model, in units of the noise's variance.
  float visible = 0;   // Share of the outline that lies in the micrograph.
  float gaps = 0;      // Share of that along which no membrane is seen.
  float residual = 0;  // Power of the ring that is left, as a share of the membrane's.
  int solid = 0;       // 1 if a filled sphere, such as ice, explains the ring better.
  std::array<float, kMaxOrder - 1> precisions{};  // Of aₙ and bₙ from the data alone, in 1/Å².
};

// Row i holds 1, cos α, sin α, cos 2α, … up to kMaxOrder, at α = 2π i / count.
const Matrix& Harmonics(int count);

// R(α) at `count` even angles.
std::vector<float> Outline(const Vesicle& vesicle, int count);

// The strength less the amplitude, at `count` even angles.
std::vector<float> Shading(const Vesicle& vesicle, int count);

// How far the point lies outside the outline, along the ray from the centre.
float DistanceOutside(const Vesicle& vesicle, float x, float y);

// The share of the first outline that runs within `distance` of the second, and the share inside.
struct Contact {
  float near = 0, inside = 0;
};
Contact ContactOf(const Vesicle& first, const Vesicle& second, float distance);

// The root-mean-square departure from a circle, as a share of the radius.
float Distortion(const Vesicle& vesicle);

}  // namespace thaw::subtraction
