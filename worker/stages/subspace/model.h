#pragma once

// The model behind `thaw subspace`. After its shift is undone, image i is
//
//   y = ctf · slice(a · mean + Σ u_j · component_j) + noise,   u = a · z,
//
// with contrast a ~ N(1, σ²), coordinates z ~ N(0, I) and Gaussian noise whose power depends on
// |k|. Images are in units of their own noise, and keep their sign. docs/subspace.md gives the fit.

#include <algorithm>
#include <vector>

#include "worker/physics/volume.h"
#include "worker/stages/reconstruct/volumes.h"

namespace thaw::subspace {

// A map whose Fourier coefficients (volume_fft.h) are the images' transforms without their CTF.
using Map = std::vector<float>;

// The sampling at which the fit works for the time being.
struct Frame {
  // In cycles per box. Two shells are kept beyond it, which interpolation needs.
  int band() const { return std::min(size / 2 - 2, (box_pixels - 1) / 2); }

  int box_pixels = 0;
  double pixel_angstrom = 0;
  int size = 0;  // Of maps that span the images' box. Even.
};
THAW_FIELDS(Frame, box, pixel, size)

inline constexpr double kLeastContrastVariance = 4e-4;

struct Basis {
  Frame frame;
  std::vector<Map> columns;  // The mean, then components, up to a multiple of eight in all.
  double contrast_variance = 0;
  std::vector<float> noise;  // E|noise|² by |k|², up to the widest band of the job.
};
THAW_FIELDS(Basis, frame, columns, contrast_variance, noise)

// What a pass over some particles of one half set found. v is the posterior mean of (a, u).
struct PassSums {
  void Add(const PassSums& other);

  double particles = 0;
  double contrast = 0;                        // Σ a
  double contrast_uncertainty = 0;            // Σ of a's posterior variance
  std::vector<double> moments;                // Σ v·vᵀ
  std::vector<Map> gradient;                  // Of the log likelihood, by column.
  std::vector<double> misfit, misfit_weight;  // By |k|²; their ratio is the noise.
};
THAW_FIELDS(PassSums, particles, contrast, uncertainty, moments, gradient, misfit, misfit_weight)

// What stays fixed during a fit.
struct Setting {
  Volume mask;     // Where components may be.
  int widest = 0;  // The largest Frame::size.
  // For each half set, the mean a² · ctf² that one particle adds to a voxel of the widest frame's
  // spectrum, a SliceGrid without padding. It is raised where views are few.
  std::vector<std::vector<float>> coverage;
  // Components that have yet to prove themselves are smoothed beyond this, in cycles per box.
  double plain_band = 0;
  double threshold = 0;  // The half-set correlation from which a component is signal.
};
THAW_FIELDS(Setting, mask, widest, coverage, plain_band, threshold)

// The two half sets, each fitted to its own particles, with matching components.
struct Fit {
  std::vector<Basis> halves;         // Or just one, for all the particles, after the last pass.
  std::vector<double> correlations;  // Between the halves, for each component; signal first.
  int signal_band = 0;               // In cycles per box: where the components fade.
};
THAW_FIELDS(Fit, halves, correlations, signal_band)

}  // namespace thaw::subspace
