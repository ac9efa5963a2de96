#include "worker/imaging/reconstruction.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "worker/imaging/map_filters.h"
#include "worker/physics/orientation_prior.h"

namespace thaw {
namespace {

// Shares of a shell's mean weight, added to tame voxels with few samples. More would let the
// chance differences between well covered voxels roughen the map.
constexpr double kLeastDamping = 1e-3;
constexpr double kGreatestDamping = 0.1;

// Unmeasured frequencies are filled in if they are this share of those up to so many cycles per
// box. Further out, they would be gaps between few particles, and not missing views.
constexpr double kLeastUnmeasuredShare = 0.05;
constexpr double kUnmeasuredBand = 6;
constexpr int kFillingSteps = 12;

// Large boxes are padded less: at 512, the grids of two halves take 2 GB.
int PeriodFor(int size, double padding) {
  if (padding * size <= 512) return std::lrint(padding * size);
  return FastFftSize(std::max(512.0, std::min(padding, 1.25) * size));
}

bool MapsLatticeOntoItself(const Rotation& r) {
  return std::ranges::all_of(std::array{r.x, r.y, r.z}, [](const Vector3& row) {
    return std::abs(row.x) + std::abs(row.y) + std::abs(row.z) < 1.0001F;
  });
}

void Add(VoxelSum& to, const VoxelSum& from, float conjugation) {
  to.real += from.real;
  to.imaginary += conjugation * from.imaginary;
  to.weight += from.weight;
}

}  // namespace

double ResolutionShell(const std::vector<double>& fsc, double threshold) {
  const int last = std::ssize(fsc) - 1;
  // The first shells hold few voxels, and one shell alone may dip at a zero of the CTF.
  for (int shell = 2; shell <= last; ++shell) {
    if (fsc[shell] >= threshold || fsc[std::min(shell + 1, last)] >= threshold) continue;
    if (fsc[shell - 1] <= threshold) return shell - 1;
    return shell - (threshold - fsc[shell]) / (fsc[shell - 1] - fsc[shell]);
  }
  return last;
}

void AddTo(const GridSums& more, GridSums& total) {
#pragma omp parallel for if (total.size() > 100000)
  for (size_t i = 0; i < total.size(); ++i) Add(total[i], more[i], 1);
}

void CompleteCentralPlane(const SliceGrid& grid, GridSums& sums) {
  const GridSums plane(sums.begin(), sums.begin() + grid.plane());
  for (int i = 0; i < grid.plane(); ++i) Add(sums[i], plane[grid.plane() - 1 - i], -1);
}

Reconstructor::Reconstructor(int box_pixels, double pixel_angstrom, int size, double padding,
                             const std::vector<Rotation>& group)
    : box_pixels_(box_pixels),
      size_(size),
      voxel_angstrom_(pixel_angstrom * box_pixels / size),
      fft_(VolumeFft::ForSlices(size, PeriodFor(size, padding), size / 2.0)),
      sphere_(SphereMask(size, voxel_angstrom_)),
      shell_of_square_(grid().radius * grid().radius + 1) {
  for (size_t square = 0; square < shell_of_square_.size(); ++square) {
    shell_of_square_[square] =
        std::min<int>(size / 2, std::lrint(std::sqrt(square) / grid().padding));
  }
  for (const Rotation& member : group) {
    if (MapsLatticeOntoItself(member)) on_lattice_.push_back(member);
    const auto same_coset = [&](const Rotation& inverse) {
      return MapsLatticeOntoItself(member * inverse);
    };
    if (std::ranges::none_of(cosets_, same_coset)) cosets_.push_back(Transposed(member));
  }
}

std::vector<Rotation> Reconstructor::Orientations(const Pose& pose) const {
  std::vector<Rotation> orientations = cosets_;
  const Rotation own = RotationOf(pose);
  for (Rotation& rotation : orientations) rotation = own * rotation;
  return orientations;
}

GridSums Reconstructor::Symmetrised(GridSums sums) const {
  CompleteCentralPlane(grid(), sums);
  if (on_lattice_.size() == 1) return sums;
  GridSums total(sums.size());
#pragma omp parallel for schedule(dynamic)
  for (int plane = 0; plane <= grid().radius; ++plane) {
    for (const Rotation& member : on_lattice_) {
      ForEachVoxelInPlane(grid(), plane, grid().radius, [&](int index, int x, int y, int z) {
        const Vector3 mate = member * Vector3(x, y, z);
        const float sign = mate.z < -0.5F ? -1 : 1;
        const int from = grid().Index(std::lrint(sign * mate.x), std::lrint(sign * mate.y),
                                      std::lrint(sign * mate.z));
        Add(total[index], sums[from], sign);
      });
    }
  }
  return total;
}

std::vector<double> Reconstructor::MeanWeights(const GridSums& sums) const {
  std::vector<double> weights(size_ / 2 + 1);
  std::vector<int64_t> counts(weights.size());
  // Every third plane is plenty for a mean.
  for (int plane = 0; plane <= grid().radius; plane += 3) {
    ForEachVoxelInPlane(grid(), plane, grid().radius - 1, [&](int index, int x, int y, int z) {
      const int shell = shell_of_square_[x * x + y * y + z * z];
      weights[shell] += sums[index].weight;
      ++counts[shell];
    });
  }
  for (size_t shell = 0; shell < weights.size(); ++shell) weights[shell] /= counts[shell];
  return weights;
}

Volume Reconstructor::Quotient(const GridSums& sums, const std::vector<double>& damping,
                               bool fills) const {
  const float scale = std::pow(box_pixels_, -3.0);
  const std::vector<float> added(damping.begin(), damping.end());
  VolumeSpectrum spectrum(sums.size());
#pragma omp parallel for schedule(dynamic)
  for (int plane = 0; plane <= grid().radius; ++plane) {
    ForEachVoxelInPlane(grid(), plane, grid().radius - 1, [&](int index, int x, int y, int z) {
      const VoxelSum& sum = sums[index];
      const float weight = sum.weight + added[shell_of_square_[x * x + y * y + z * z]];
      if (weight > 0) spectrum[index] = std::complex(sum.real, sum.imaginary) * (scale / weight);
    });
  }
  if (fills) FillUnmeasured(sums, spectrum);
  // Few images see the corners, which therefore hold only amplified noise.
  Volume map{size_, voxel_angstrom_, fft_.Inverse(spectrum)};
  std::ranges::transform(map.values, sphere_.values, map.values.begin(), std::multiplies());
  return map;
}

// Left at zero, they smear the molecule beyond the sphere, and the map's projections lose what the
// sphere cuts off. So they take the values of the cut map, in turn (Papoulis and Gerchberg).
void Reconstructor::FillUnmeasured(const GridSums& sums, VolumeSpectrum& spectrum) const {
  int64_t voxels = 0, empty = 0;
  ForEachVoxel(grid(), std::min<double>(kUnmeasuredBand * grid().padding, grid().radius - 2),
               [&](int index, int, int, int) {
                 ++voxels;
                 empty += sums[index].weight == 0;
               });
  if (empty < kLeastUnmeasuredShare * voxels) return;

  std::vector<float> window = sphere_.values;
  const std::vector<float>& gain = fft_.gain();
  for (size_t i = 0; i < window.size(); ++i) {
    window[i] /= std::pow(gain[i % size_] * gain[i / size_ % size_] * gain[i / size_ / size_], 2);
  }
  const std::vector<double> means = MeanWeights(sums);
  const VolumeSpectrum measured = spectrum;
  for (int step = 0; step < kFillingSteps; ++step) {
    std::vector<float> map = fft_.Inverse(spectrum);
    std::ranges::transform(map, window, map.begin(), std::multiplies());
    const VolumeSpectrum cut = fft_.Forward(map);
#pragma omp parallel for schedule(dynamic)
    for (int plane = 0; plane <= grid().radius; ++plane) {
      ForEachVoxelInPlane(grid(), plane, grid().radius - 1, [&](int index, int x, int y, int z) {
        const float least = kLeastDamping * means[shell_of_square_[x * x + y * y + z * z]];
        if (least > 0)
          spectrum[index] = measured[index] + least / (sums[index].weight + least) * cut[index];
      });
    }
  }
}

Reconstruction Reconstructor::Finish(std::array<GridSums, 2> halves, double half_damping,
                                     bool fills_unmeasured) const {
  Reconstruction result;
  std::vector<double> weights(size_ / 2 + 1);
  for (int half = 0; half < 2; ++half) {
    halves[half] = Symmetrised(std::move(halves[half]));
    std::vector<double> damping = MeanWeights(halves[half]);
    for (size_t shell = 0; shell < weights.size(); ++shell) {
      weights[shell] += damping[shell];
      damping[shell] *= std::max(kLeastDamping, half_damping);
    }
    result.halves.push_back(Quotient(halves[half], damping, fills_unmeasured));
  }
  result.fsc = ShellCorrelation(result.halves[0], result.halves[1]);

  std::vector<float> gains(weights.size());
  for (size_t shell = 0; shell < weights.size(); ++shell) {
    // One or two voxels cannot judge themselves.
    const double fsc = std::max(result.fsc[shell], shell < 2 ? 0.9 : 1e-3);
    const double noise_share = std::max((1 - fsc) / (2 * fsc), kLeastDamping);
    const double damping = std::min(noise_share, kGreatestDamping);
    weights[shell] *= damping;
    gains[shell] = (1 + damping) / (1 + noise_share);
  }
  AddTo(halves[1], halves[0]);
  halves[1] = GridSums();
  result.map = FilteredByShell(Quotient(halves[0], weights, fills_unmeasured), gains);
  return result;
}

}  // namespace thaw
