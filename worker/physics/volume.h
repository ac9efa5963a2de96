#pragma once

#include <vector>

namespace thaw {

// A cubic density map, x fastest. Voxel j of an axis lies at (j − ⌊size/2⌋) · voxel_angstrom.
struct Volume {
  int size = 0;
  double voxel_angstrom = 0;
  std::vector<float> values;
};

}  // namespace thaw
