#include "worker/compute/cpu/slices.h"

#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "worker/compute/cpu/slices.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"
#include "worker/compute/cpu/vector_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace thaw::cpu::HWY_NAMESPACE {
namespace {

using Voxel = FourierGrid::Voxel;
using Shorts = hn::Repartition<int16_t, Floats>;
using ShortVector = hn::Vec<Shorts>;

// Two sixteen-bit numbers in each word, ready to be broadcast against (real, imaginary) pairs.
struct alignas(64) PackedChunk : std::array<int32_t, kChunk> {};

HWY_INLINE IntVector Pack(IntVector low, IntVector high) {
  return hn::Or(hn::And(low, hn::Set(Ints(), 0xffff)), hn::ShiftLeft<16>(high));
}

HWY_INLINE ShortVector Broadcast(int32_t pair) {
  return hn::BitCast(Shorts(), hn::Set(Ints(), pair));
}

HWY_INLINE ShortVector LoadPairs(const Voxel& voxel, int lane) {
  return hn::LoadU(Shorts(), voxel.data() + 2 * lane);
}

// Sums of products of pairs. Arm needs both halves; x86 leaves the second one unused.
struct PairSums {
  HWY_INLINE PairSums() : first(hn::Zero(Ints())), second(first) {}
  HWY_INLINE void Add(ShortVector a, ShortVector b) {
    first = hn::ReorderWidenMulAccumulate(Ints(), a, b, first, second);
  }
  HWY_INLINE Vector Total() const {
    return hn::ConvertTo(Floats(), hn::RearrangeToOddPlusEven(first, second));
  }

  IntVector first, second;
};

// Where a chunk's frequencies fall in the grid.
struct Stencils {
  PackedChunk corner;
  PackedChunk fraction_x, fraction_y, fraction_z;  // Q15.
  PackedChunk conjugation;                         // (1, −1) where kx < 0 was mirrored.
};

HWY_INLINE void Locate(const FourierGrid& grid, const float* kx, const float* ky,
                       const Rotation& rotation, Stencils& stencils) {
  const Floats d;
  const Vector period = hn::Set(d, grid.period_angstrom);
  const IntVector row = hn::Set(Ints(), grid.radius + 1);
  const IntVector side = hn::Set(Ints(), 2 * grid.radius + 1);
  const IntVector origin = hn::Set(Ints(), static_cast<int32_t>(grid.Index(0, 0, 0)));
  for (int i = 0; i < kChunk; i += kWidth) {
    const Vector u = hn::LoadU(d, kx + i) * period;
    const Vector v = hn::LoadU(d, ky + i) * period;
    const auto turned = [&](float along_u, float along_v) HWY_ATTR {
      return hn::MulAdd(u, hn::Set(d, along_u), v * hn::Set(d, along_v));
    };
    const Vector x = turned(rotation.x.x, rotation.y.x);
    const Vector sign = hn::CopySignToAbs(hn::Set(d, 1), x);
    const auto split = [&](Vector position, PackedChunk& fractions) HWY_ATTR {
      const Vector floor = hn::Floor(position);
      const IntVector fraction = hn::NearestInt((position - floor) * hn::Set(d, 32767));
      hn::StoreU(Pack(fraction, fraction), Ints(), &fractions[i]);
      return hn::NearestInt(floor);
    };
    const IntVector ix = split(x * sign, stencils.fraction_x);
    const IntVector iy = split(turned(rotation.x.y, rotation.y.y) * sign, stencils.fraction_y);
    const IntVector iz = split(turned(rotation.x.z, rotation.y.z) * sign, stencils.fraction_z);
    hn::StoreU((iz * side + iy) * row + ix + origin, Ints(), &stencils.corner[i]);
    hn::StoreU(Pack(hn::Set(Ints(), 1), hn::NearestInt(sign)), Ints(), &stencils.conjugation[i]);
  }
}

// Calls use(i, lane, pairs) with the slice's value at each frequency i of the chunk.
template <class Use>
HWY_INLINE void Interpolate(const FourierGrid& grid, const Stencils& stencils, const Use& use) {
  const Voxel* voxels = grid.voxels.data();
  const int64_t row = grid.radius + 1;
  const int64_t plane = row * (2 * grid.radius + 1);
  const auto mix = [](ShortVector a, ShortVector b, ShortVector fraction)
                       HWY_ATTR { return a + hn::MulFixedPoint15(b - a, fraction); };
  for (int i = 0; i < kChunk; ++i) {
    const Voxel* corner = voxels + stencils.corner[i];
    const ShortVector fx = Broadcast(stencils.fraction_x[i]);
    const ShortVector fy = Broadcast(stencils.fraction_y[i]);
    const ShortVector fz = Broadcast(stencils.fraction_z[i]);
    const ShortVector conjugation = Broadcast(stencils.conjugation[i]);
    THAW_UNROLL
    for (int lane = 0; lane < kLanes; lane += kWidth) {
      const auto along_x = [&](int64_t offset) HWY_ATTR {
        return mix(LoadPairs(corner[offset], lane), LoadPairs(corner[offset + 1], lane), fx);
      };
      const ShortVector near = mix(along_x(0), along_x(row), fy);
      const ShortVector far = mix(along_x(plane), along_x(plane + row), fy);
      use(i, lane, mix(near, far, fz) * conjugation);
    }
  }
}

// Rounds one chunk of the image, moved by each shift, to sixteen bits. Returns the size of a
// count, which is the smallest for which no 32-bit sum over the chunk can overflow.
float PackShiftedImages(const float* kx, const float* ky, const float* real, const float* imaginary,
                        std::span<const Shift> shifts, PackedChunk* packed) {
  const Floats d;
  Vector sum = hn::Zero(d);
  Vector largest = hn::Set(d, 1e-30F);
  for (int i = 0; i < kChunk; i += kWidth) {
    const Vector re = hn::LoadU(d, real + i);
    const Vector im = hn::LoadU(d, imaginary + i);
    const Vector modulus = hn::Sqrt(hn::MulAdd(re, re, im * im));
    sum = sum + modulus;
    largest = hn::Max(largest, modulus);
  }
  constexpr float kLargestSum = 2.1e9F / (1.4143F * FourierGrid::kLargestValue);
  const float unit = std::max(SumOf(sum) / kLargestSum, MaxOf(largest) / 32700);

  for (int i = 0; i < kChunk; i += kWidth) {
    const Vector re = hn::LoadU(d, real + i) / hn::Set(d, unit);
    const Vector im = hn::LoadU(d, imaginary + i) / hn::Set(d, unit);
    for (size_t s = 0; s < shifts.size(); ++s) {
      const auto [cos, sin] =
          CosSinOfTurns(hn::MulAdd(hn::LoadU(d, kx + i), hn::Set(d, shifts[s].x_angstrom),
                                   hn::LoadU(d, ky + i) * hn::Set(d, shifts[s].y_angstrom)));
      hn::StoreU(Pack(hn::NearestInt(hn::MulAdd(re, cos, im * sin)),
                      hn::NearestInt(hn::NegMulAdd(re, sin, im * cos))),
                 Ints(), &packed[s][i]);
    }
  }
  return unit;
}

template <int Count>
HWY_INLINE void CorrelateCells(const Voxel* slice, const PackedChunk* images, const int* shift,
                               const Lanes& unit, Lanes* correlation) {
  const Floats d;
  const int32_t* image[Count];
  THAW_UNROLL
  for (int cell = 0; cell < Count; ++cell) image[cell] = images[shift[cell]].data();
  for (int lane = 0; lane < kLanes; lane += kWidth) {
    PairSums sums[Count];
#pragma GCC unroll 2
    for (int i = 0; i < kChunk; ++i) {
      const ShortVector value = LoadPairs(slice[i], lane);
      THAW_UNROLL
      for (int cell = 0; cell < Count; ++cell) sums[cell].Add(value, Broadcast(image[cell][i]));
    }
    THAW_UNROLL
    for (int cell = 0; cell < Count; ++cell) {
      float* total = &correlation[cell][lane];
      hn::StoreU(hn::MulAdd(sums[cell].Total(), hn::LoadU(d, &unit[lane]), hn::LoadU(d, total)), d,
                 total);
    }
  }
}

// Takes the cells as many at a time as the registers hold.
template <int Count = 8>
HWY_INLINE void CorrelateAll(const Voxel* slice, const PackedChunk* images, const int* shift,
                             const Lanes& unit, Lanes* correlation, int count) {
  for (; count >= Count; count -= Count, shift += Count, correlation += Count) {
    CorrelateCells<Count>(slice, images, shift, unit, correlation);
  }
  if constexpr (Count > 1) CorrelateAll<Count / 2>(slice, images, shift, unit, correlation, count);
}

}  // namespace

void AddCorrelations(const FourierGrid& grid, const Frequencies& frequencies,
                     const FilteredImage& image, int first_chunk, int end_chunk, PoseBatch& batch) {
  const Floats d;
  thread_local AlignedVector<PackedChunk> images;
  if (images.size() < batch.shifts.size()) images.resize(batch.shifts.size());
  Stencils stencils;
  Voxel values[kChunk];
  // Chunks are the outer loop: a chunk is a thin ring, and neighbouring slices cut the same voxels.
  for (int start = first_chunk * kChunk; start < end_chunk * kChunk; start += kChunk) {
    const float* kx = &frequencies.x[start];
    const float* ky = &frequencies.y[start];
    const float* weight = &image.weight[start];
    const float image_unit = PackShiftedImages(kx, ky, &image.real[start], &image.imaginary[start],
                                               batch.shifts, images.data());
    Lanes unit;
    for (int lane = 0; lane < kLanes; ++lane) unit[lane] = grid.unit[lane] * image_unit;

    for (size_t s = batch.finished_slices; s < batch.slices.size(); ++s) {
      const PoseBatch::Slice& slice = batch.slices[s];
      Locate(grid, kx, ky, slice.rotation, stencils);
      Vector norm[kLanes / kWidth];
      for (Vector& part : norm) part = hn::Zero(d);
      Interpolate(grid, stencils, [&](int i, int lane, ShortVector value) HWY_ATTR {
        hn::StoreU(value, Shorts(), values[i].data() + 2 * lane);
        PairSums power;
        power.Add(value, value);
        norm[lane / kWidth] = hn::MulAdd(power.Total(), hn::Set(d, weight[i]), norm[lane / kWidth]);
      });
      THAW_UNROLL
      for (int lane = 0; lane < kLanes; lane += kWidth) {
        const Vector count = hn::LoadU(d, &grid.unit[lane]);
        float* total = &batch.norm[s][lane];
        hn::StoreU(hn::MulAdd(norm[lane / kWidth], count * count, hn::LoadU(d, total)), d, total);
      }
      CorrelateAll(values, images.data(), &batch.shift_of_cell[slice.first_cell], unit,
                   &batch.correlation[slice.first_cell], slice.cell_count);
    }
  }
}

void CutSlice(const FourierGrid& grid, const float* kx, const float* ky, const Rotation& rotation,
              Lanes* real, Lanes* imaginary) {
  const Floats d;
  Stencils stencils;
  Locate(grid, kx, ky, rotation, stencils);
  Interpolate(grid, stencils, [&](int i, int lane, ShortVector value) HWY_ATTR {
    const IntVector pairs = hn::BitCast(Ints(), value);
    const Vector unit = hn::LoadU(d, &grid.unit[lane]);
    hn::StoreU(hn::ConvertTo(d, hn::ShiftRight<16>(hn::ShiftLeft<16>(pairs))) * unit, d,
               &real[i][lane]);
    hn::StoreU(hn::ConvertTo(d, hn::ShiftRight<16>(pairs)) * unit, d, &imaginary[i][lane]);
  });
}

}  // namespace thaw::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace thaw::cpu {

HWY_EXPORT(AddCorrelations);
HWY_EXPORT(CutSlice);

void AddCorrelations(const FourierGrid& grid, const Frequencies& frequencies,
                     const FilteredImage& image, int first_chunk, int end_chunk, PoseBatch& batch) {
  HWY_DYNAMIC_DISPATCH(AddCorrelations)(grid, frequencies, image, first_chunk, end_chunk, batch);
}

void CutSlice(const FourierGrid& grid, const Frequencies& frequencies, int chunk,
              const Rotation& rotation, std::span<Lanes, kChunk> real,
              std::span<Lanes, kChunk> imaginary) {
  HWY_DYNAMIC_DISPATCH(CutSlice)
  (grid, &frequencies.x[chunk * kChunk], &frequencies.y[chunk * kChunk], rotation, real.data(),
   imaginary.data());
}

}  // namespace thaw::cpu
#endif
