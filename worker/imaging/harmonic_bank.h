#pragma once

// Every view of one low-resolution template, compressed for an exhaustive search.
//
// On each ring of frequencies a view is a sum of angular harmonics tₙ(k) e^{inθ}, and turning it
// by ψ multiplies each by e^{inψ}. Across views, the tₙ(k) of one n span few radial functions,
// found by an eigendecomposition. An image is projected on the same functions once per shift.

#include <span>
#include <vector>

#include "worker/compute/cpu/harmonics.h"
#include "worker/imaging/frequency_lattice.h"
#include "worker/imaging/projector.h"

namespace thaw {

// Thread-safe.
class HarmonicBank {
 public:
  struct Design {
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
  HarmonicBank(const Projector& projector, const Lanes& mixture, const FrequencyLattice& lattice,
               const Design& design);

  void Score(const ImageSamples& image, std::span<const ContrastComponent> contrast,
             cpu::CoarseScores& scores) const;

 private:
  cpu::HarmonicTemplates templates_;
  std::vector<int> ring_of_point_;
  std::vector<float> projection_;  // [point][real, imaginary][coefficient][real, imaginary]
  std::vector<std::complex<float>> ramps_;  // [shift][point]
  std::vector<float> shift_log_weights_;
};

}  // namespace thaw
