#pragma once

// From back-projected sums B = Σ ctf · image and H = Σ ctf² to maps. A half map is B/H. The
// regularised map is B/H over both halves, times the Wiener gain 2·FSC/(1 + FSC) of its shell, and
// less where H is far below the shell's mean. Maps are zero outside a soft sphere.

#include <array>
#include <vector>

#include "worker/compute/back_projector.h"
#include "worker/compute/volume_fft.h"
#include "worker/physics/volume.h"

namespace thaw {

struct Reconstruction {
  Volume map;
  std::vector<Volume> halves;  // Two, or none.
  std::vector<double> fsc;     // Of the halves, by cycles per box from 0.
};

// In cycles per box: where the FSC first stays below `threshold`, or its last shell.
double ResolutionShell(const std::vector<double>& fsc, double threshold = 0.143);

// For sums of one size.
void AddTo(const GridSums& more, GridSums& total);

// Adds to plane z = 0 the mirror images of its samples.
void CompleteCentralPlane(const SliceGrid& grid, GridSums& sums);

// The geometry of one reconstruction. Thread-safe.
class Reconstructor {
 public:
  // Maps of `size` voxels, at most the images' own, that span the images' box.
  Reconstructor(int box_pixels, double pixel_angstrom, int size, double padding,
                const std::vector<Rotation>& group);

  SliceFrequencies Frequencies() const { return {box_pixels_, size_ / 2.0, true}; }
  const SliceGrid& grid() const { return fft_.grid(); }

  // The rotations at which to insert an image. They are fewer than the group's, since Finish
  // applies those that map the grid onto itself.
  std::vector<Rotation> Orientations(const Pose& pose) const;

  // Halves that serve as templates want `half_damping`: a share of each shell's mean weight that is
  // added to H, to quieten the directions that few particles cover. With `fills_unmeasured`, the
  // sphere sets the frequencies that no view has measured, which is slow where there are any.
  Reconstruction Finish(std::array<GridSums, 2> halves, double half_damping,
                        bool fills_unmeasured) const;

 private:
  GridSums Symmetrised(GridSums sums) const;
  std::vector<double> MeanWeights(const GridSums& sums) const;
  // B/(H + damping[shell]).
  Volume Quotient(const GridSums& sums, const std::vector<double>& damping, bool fills) const;
  void FillUnmeasured(const GridSums& sums, VolumeSpectrum& spectrum) const;

  int box_pixels_;
  int size_;
  double voxel_angstrom_;
  VolumeFft fft_;
  Volume sphere_;
  std::vector<int> shell_of_square_;  // By squared distance in the grid.
  std::vector<Rotation> on_lattice_;  // A subgroup.
  std::vector<Rotation> cosets_;      // Inverses of one member of each of its cosets.
};

}  // namespace thaw
