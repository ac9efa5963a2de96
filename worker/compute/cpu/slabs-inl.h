// Fills the Stencils of slabs.h, compiled once per instruction set.

#if defined(THAW_SLABS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef THAW_SLABS_INL_H
#undef THAW_SLABS_INL_H
#else
#define THAW_SLABS_INL_H
#endif

#include "worker/compute/cpu/slabs.h"
#include "worker/compute/cpu/vector_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace thaw::cpu::HWY_NAMESPACE {

// Up to eight floats.
using Eights = hn::CappedTag<float, 8>;
using Eight = hn::Vec<Eights>;
inline constexpr int kEightWidth = hn::MaxLanes(Eights());

HWY_INLINE Vector Along(const SliceGrid& grid, Vector kx, float x_part, Vector ky, float y_part) {
  return hn::MulAdd(kx, Splat(grid.padding * x_part), ky * Splat(grid.padding * y_part));
}

HWY_INLINE void LocateSamples(const SliceGrid& grid, const Rotation& rotation, const float* x,
                              const float* y, int count, Stencils& stencils) {
  const Floats d;
  const IntVector side = hn::Set(Ints(), grid.side());
  stencils.count = count;
  for (int i = 0; i < count; i += kWidth) {
    const Vector kx = hn::LoadU(d, x + i);
    const Vector ky = hn::LoadU(d, y + i);
    const Vector signed_z = Along(grid, kx, rotation.x.z, ky, rotation.y.z);
    const Vector sign = hn::IfThenElse(signed_z < Splat(0), Splat(-1), Splat(1));
    const Vector at[3] = {sign * Along(grid, kx, rotation.x.x, ky, rotation.y.x),
                          sign * Along(grid, kx, rotation.x.y, ky, rotation.y.y),
                          hn::Abs(signed_z)};
    const Vector floor[3] = {hn::Floor(at[0]), hn::Floor(at[1]), hn::Floor(at[2])};
    const IntVector plane = hn::NearestInt(floor[2]);
    hn::StoreU((plane * side + hn::NearestInt(floor[1])) * side + hn::NearestInt(floor[0]) +
                   hn::Set(Ints(), grid.Index(0, 0, 0)),
               Ints(), &stencils.first[i]);
    hn::StoreU(plane, Ints(), &stencils.plane[i]);
    hn::StoreU(sign, d, &stencils.sign[i]);
    hn::StoreU(at[0] - floor[0], d, &stencils.fraction_x[i]);
    const Vector fy = at[1] - floor[1];
    const Vector fz = at[2] - floor[2];
    hn::StoreU((Splat(1) - fy) * (Splat(1) - fz), d, &stencils.row[0][i]);
    hn::StoreU(fy * (Splat(1) - fz), d, &stencils.row[1][i]);
    hn::StoreU((Splat(1) - fy) * fz, d, &stencils.row[2][i]);
    hn::StoreU(fy * fz, d, &stencils.row[3][i]);
  }
}

// Lists the samples with a corner in the slab. Their other plane may lie outside it.
HWY_INLINE void LocateInSlab(const SliceGrid& grid, const SliceFrequencies& frequencies,
                             const Rotation& rotation, const Slab& slab, Stencils& stencils) {
  const Floats d;
  const Vector lowest = Splat(slab.first - 1);
  const Vector beyond = Splat(slab.end);
  int count = 0;
  for (int i = 0; i < frequencies.size(); i += kWidth) {
    const Vector kx = hn::LoadU(d, &frequencies.x[i]);
    const Vector ky = hn::LoadU(d, &frequencies.y[i]);
    const Vector z = hn::Abs(Along(grid, kx, rotation.x.z, ky, rotation.y.z));
    const auto inside = hn::And(z >= lowest, z < beyond);
    if (hn::AllFalse(d, inside)) continue;
    hn::StoreU(hn::Compress(kx, inside), d, &stencils.x[count]);
    hn::StoreU(hn::Compress(ky, inside), d, &stencils.y[count]);
    const IntVector numbers = hn::Iota(Ints(), 0) + hn::Set(Ints(), i);
    hn::StoreU(hn::Compress(numbers, hn::RebindMask(Ints(), inside)), Ints(),
               &stencils.sample[count]);
    count += hn::CountTrue(d, inside);
  }
  LocateSamples(grid, rotation, stencils.x.data(), stencils.y.data(), count, stencils);
}

}  // namespace thaw::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
