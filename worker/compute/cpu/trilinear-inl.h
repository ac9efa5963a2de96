// Trilinear interpolation of a FourierGrid in sixteen-bit pairs, compiled once per instruction set.

#if defined(THAW_TRILINEAR_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef THAW_TRILINEAR_INL_H
#undef THAW_TRILINEAR_INL_H
#else
#define THAW_TRILINEAR_INL_H
#endif

#include "worker/compute/cpu/vector_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace thaw::cpu::HWY_NAMESPACE {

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

}  // namespace thaw::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
