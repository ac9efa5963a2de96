#pragma once

// Finds and fits all the vesicles of one micrograph.
//
// Densities add, so each vesicle is fitted to the micrograph less all the others, in sweeps. The
// search is repeated on what is left, which uncovers nested, faint and overlapped ones. Between
// searches the mean profile and the noise spectrum are measured again.

#include <optional>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/stages/subtraction/search.h"
#include "worker/stages/subtraction/training.h"

namespace thaw::subtraction {

struct FitSettings {
  RadiusRange radii;
  // If set, exactly these are fitted, and none is sought or dropped.
  std::optional<std::vector<Vesicle>> listed;
};

// For one thread. It keeps references to `planes` and `model`.
class MicrographFit {
 public:
  // `ctf` is 1 at all frequencies for a model that includes the fringes.
  MicrographFit(const Planes& planes, WorkingImage image, Transfer ctf, const VesicleModel& model);
  MicrographFit(const MicrographFit&) = delete;

  absl::Status Run(const FitSettings& settings);

  const std::vector<Vesicle>& vesicles() const { return vesicles_; }
  // Whether a search would not have accepted it.
  bool IsDoubtful(const Vesicle& vesicle) const;
  // The depth of its wall, in standard deviations of the micrograph.
  float Contrast(const Vesicle& vesicle);
  Lesson TakeLesson() { return LessonOf(canvas_, vesicles_); }

  // The membranes as the micrograph shows them, in its units and on its grid. They are exactly 0
  // beyond the last fringe.
  absl::StatusOr<Plane> Membranes(const Plane& micrograph, double pixel_angstrom);

 private:
  void Invert();
  absl::Status ChooseSign(const RadiusRange& radii);
  absl::Status Find(const RadiusRange& radii);
  void FitListed(std::span<const Vesicle> listed);
  // Returns how many of the circles became vesicles.
  int TryCircles(std::span<const Vesicle> circles, const RadiusRange& radii);
  Vesicle Grow(const Vesicle& circle);
  bool IsPlausible(const Vesicle& vesicle, const RadiusRange& radii, float slack) const;
  // Refits the vesicles from `first` on, and their neighbours.
  void Sweep(size_t first, bool trace_again);
  // Two outlines may each have taken one end of a long vesicle. If so, `first` becomes that
  // vesicle, and `second` is no longer subtracted.
  bool Fuse(Vesicle& first, const Vesicle& second);
  void Prune(const RadiusRange& radii);
  absl::Status Relearn();
  float UsualAmplitude() const;

  const VesicleModel& prior_;
  VesicleModel model_;  // With this micrograph's own mean.
  WorkingImage image_;
  Transfer ctf_;
  Canvas canvas_;
  std::vector<Vesicle> vesicles_;
  std::vector<Vesicle> failed_circles_;
  std::vector<Vesicle> ice_;  // Outlines that proved to be filled.
};

}  // namespace thaw::subtraction
