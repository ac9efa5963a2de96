#pragma once

// Every view of one low-resolution template, compressed for an exhaustive search.
//
// On each ring of frequencies a view is a sum of angular harmonics tₙ(k) e^{inθ}, and turning it
// by ψ multiplies each by e^{inψ}. Across views, the tₙ(k) of one n span few radial functions,
// found by an eigendecomposition. An image is projected on the same functions once per shift.

#include <vector>

#include "worker/compute/search/plan.h"
#include "worker/imaging/frequency_lattice.h"
#include "worker/imaging/projector.h"

namespace thaw {

struct BankDesign {
  int chunks = 0;  // Of the frequency lattice.
  double radius_angstrom = 0;
  int turns = 0;
  std::vector<Rotation> views;
  std::vector<float> view_log_weights;
  std::vector<Shift> shifts;
  std::vector<float> shift_log_weights;
  // A typical ImageSamples::weight, which decides what the compression keeps.
  AlignedVector<float> typical_weight;
};

// The template is the sum of the projector's lanes with the given weights.
search::HarmonicBank BuildHarmonicBank(const Projector& projector, const Lanes& mixture,
                                       const FrequencyLattice& lattice, const BankDesign& design);

}  // namespace thaw
