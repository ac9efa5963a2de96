#include "worker/stages/subspace/mask.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "absl/strings/str_format.h"
#include "proto/status_macros.h"
#include "worker/imaging/map_filters.h"
#include "worker/io/mrc.h"

namespace thaw::subspace {

double ShareOfBox(const Volume& mask) {
  const std::vector<float>& values = mask.values;
  return std::inner_product(values.begin(), values.end(), values.begin(), 0.0) / values.size();
}

absl::StatusOr<Volume> ReadMask(const Inputs& inputs, const std::string& name, int size,
                                double pixel_angstrom, int box_pixels) {
  THAW_ASSIGN_OR_RETURN(const io::FileHandle file, inputs.Open(name));
  THAW_ASSIGN_OR_RETURN(Volume mask, io::ReadMrcMap(file));
  const double box_angstrom = size * pixel_angstrom;
  const double own_angstrom = mask.size * mask.voxel_angstrom;
  // Programs that do not know the voxel size write 0 or 1.
  const bool unstated =
      mask.size == box_pixels && (mask.voxel_angstrom == 0 || mask.voxel_angstrom == 1);
  if (!unstated && std::abs(own_angstrom / box_angstrom - 1) > 0.02) {
    return io::BadInput(name,
                        absl::StrFormat("the mask is %d voxels or %.1f A wide, but the images "
                                        "are %d pixels or %.1f A: it must span the same box",
                                        mask.size, own_angstrom, box_pixels, box_angstrom));
  }
  const auto [least, greatest] = std::ranges::minmax(mask.values);
  if (least < -0.1 || greatest > 1.1 || greatest < 0.5) {
    return io::BadInput(
        name, absl::StrFormat("a mask runs from 0 to 1, but this map runs from %g to %g", least,
                              greatest));
  }
  mask.voxel_angstrom = box_angstrom / mask.size;
  if (mask.size != size) {
    mask = Resampled(Blurred(mask, std::max(mask.voxel_angstrom, box_angstrom / size) / 1.5), size);
  }
  for (float& value : mask.values) value = std::clamp(value, 0.0F, 1.0F);
  if (ShareOfBox(mask) < kLeastMaskShare) {
    return io::BadInput(name, "the mask covers less than ", 100 * kLeastMaskShare, "% of the box");
  }
  return mask;
}

}  // namespace thaw::subspace
