#pragma once

// From a vesicle's parameters to its image.

#include "worker/compute/planes.h"
#include "worker/stages/subtraction/model.h"
#include "worker/stages/subtraction/shells.h"

namespace thaw::subtraction {

// In ångströms.
WallMap WallOf(const Vesicle& vesicle);

// R(α), kept clear of the centre so that the WallMap holds.
std::vector<float> SafeOutline(const Vesicle& vesicle, int angles);

// angles × kTraits.
Matrix TraitsOf(const Vesicle& vesicle, int angles);

// The image along `angles` rays. `projections` has a row for each knot, and its columns lie at
// first + i · step Å from the centre of the vesicle's circle.
class RayModel {
 public:
  RayModel(const VesicleModel& model, const Matrix& projections, float first, float step);

  Matrix Of(const Vesicle& vesicle, int angles) const;
  // That of a round vesicle of amplitude 1.
  const float* plain() const { return profiles_.row(kConstant); }

 private:
  const VesicleModel& model_;
  Matrix profiles_;  // The means, then the radial basis.
  float first_, step_;
};

// The vesicle's image times `factor`, fading to exactly 0 at `reach` Å outside its outline.
Stamp StampOf(const Vesicle& vesicle, const VesicleModel& model, Shells& shells,
              float pixel_angstrom, float factor, float reach);

}  // namespace thaw::subtraction
