// The search's formulas for mass, on vectors. Compiled once per instruction set.

#if defined(THAW_CPU_WEIGHER_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef THAW_CPU_WEIGHER_INL_H
#undef THAW_CPU_WEIGHER_INL_H
#else
#define THAW_CPU_WEIGHER_INL_H
#endif

#include "worker/compute/cpu/vector_math-inl.h"
#include "worker/compute/search/team.h"

#define THAW_INLINE HWY_INLINE

HWY_BEFORE_NAMESPACE();
namespace thaw::cpu::HWY_NAMESPACE::weighing {

using hn::Abs, hn::Max, hn::MulAdd;
HWY_INLINE Vector Load(const float* from) { return hn::LoadU(Floats(), from); }
HWY_INLINE void Store(Vector value, float* to) { hn::StoreU(value, Floats(), to); }
HWY_INLINE Vector Log(Vector value) { return hn::Log(Floats(), value); }

#include "worker/compute/search/weigher-inl.h"

}  // namespace thaw::cpu::HWY_NAMESPACE::weighing
HWY_AFTER_NAMESPACE();

#endif
