#pragma once

// What is left of a micrograph once the vesicles found so far are subtracted, filtered so that its
// noise is white with variance 1. The filter also removes the slow background. In this image a sum
// of squares is twice a negative log-likelihood.

#include <map>
#include <optional>
#include <span>

#include "absl/status/status.h"
#include "worker/imaging/plane_tools.h"
#include "worker/imaging/working_image.h"
#include "worker/stages/subtraction/drawing.h"

namespace thaw::subtraction {

// Membranes show nothing finer than about 12 Å, so pixels need be no smaller than this.
inline constexpr double kWorkingPixelAngstrom = 6.3;

// Rays are sampled across the wall at kWallSamples points, a knot apart.
inline constexpr int kWallSamples = 48;
inline constexpr int kOutlineSample = kWallSamples / 2;

// An image along rays: angles × samples.
struct Polar {
  Matrix values;
  Matrix seen;  // 1 where the sample lies in the micrograph, else 0.
};

// The polar grid of the vesicles of one ring.
struct WallGrid {
  int angles = 0;
  float first_angstrom = 0;  // The first sample's distance from the centre.
  std::vector<float> areas;  // The pixels for which each sample along a ray stands.
  Matrix projections;        // kKnots × kWallSamples: what sampling sees of each knot's shell.
  Matrix gram;               // kKnots × kKnots: their products along one ray.
};

class Canvas {
 public:
  // `ctf` is what the microscope made of the model's profiles. The arguments must outlive this.
  Canvas(const Planes& planes, const WorkingImage& image, const VesicleModel& model,
         const Transfer& ctf);

  // Starts again from the micrograph less these vesicles. Needed after the model has changed.
  absl::Status Redraw(std::span<const Vesicle> vesicles, bool measure_noise);

  void Subtract(const Vesicle& vesicle) { Draw(vesicle, -1); }
  void Restore(const Vesicle& vesicle) { Draw(vesicle, 1); }

  const WallGrid& GridOf(int ring);

  // Along the rays of the vesicle's grid.
  Polar SampleWall(const Vesicle& vesicle);
  // The same rays, from `reach` knots inside the outline to as many outside, with no stretching.
  Polar SampleBand(const Vesicle& vesicle, int reach);

  // From a profile's transform to the residual's, at a frequency in 1/Å.
  float Gain(float frequency) const { return ctf_(frequency) * Whitening(frequency); }

  const Planes& planes() const { return planes_; }
  const WorkingImage& image() const { return image_; }
  const VesicleModel& model() const { return model_; }
  const Plane& residual() const { return residual_; }
  // For drawing vesicles as the micrograph shows them.
  Shells& unfiltered() { return unfiltered_; }

 private:
  float Whitening(float frequency) const;
  absl::Status MeasureNoise(const PlaneSpectrum& spectrum, int width, int height);
  void Draw(const Vesicle& vesicle, float factor);
  Polar Sample(const Vesicle& vesicle, const WallMap& map, float first, int count);

  const Planes& planes_;
  const WorkingImage& image_;
  const VesicleModel& model_;
  const Transfer& ctf_;
  Shells unfiltered_;
  std::optional<Shells> whitened_;
  std::vector<float> inverse_noise_;  // By frequency bin.
  std::map<int, WallGrid> grids_;
  Plane residual_;
};

}  // namespace thaw::subtraction
