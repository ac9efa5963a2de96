#pragma once

// Correlates a view's slice with its cells. A warp takes one chunk at a time: each thread keeps two
// frequencies of all sixteen models in registers, so a slice is read once however many cells use
// it.

#include "worker/compute/cuda/kernel.h"
#include "worker/compute/search/team.h"

namespace thaw::cuda::pose_search {

#define THAW_INLINE __device__ __forceinline__
#ifndef THAW_UNROLL
#define THAW_UNROLL _Pragma("unroll")
#endif

using Vector = float;
THAW_INLINE float Splat(float value) { return value; }
THAW_INLINE float Load(const float* from) { return *from; }
THAW_INLINE void Store(float value, float* to) { *to = value; }
THAW_INLINE float Max(float a, float b) { return fmaxf(a, b); }
THAW_INLINE float Abs(float value) { return fabsf(value); }
THAW_INLINE float Log(float value) { return __logf(value); }
THAW_INLINE float MulAdd(float a, float b, float c) { return a * b + c; }

#include "worker/compute/search/weigher-inl.h"

// A FourierGrid. Each voxel is four int4, and each int a (real, imaginary) pair.
struct GridView {
  const int4* voxels;
  int64_t origin;
  float period_angstrom;
  int radius;
  Lanes unit;
};

// A FilteredImage.
struct ImageView {
  const float4* knots;
  KnotLayout layout;
  float mean_weight;
};

// The cubic B-spline's four weights, at a fraction past the second knot.
THAW_INLINE void SplineWeights(float t, float (&weights)[4]) {
  weights[0] = (1 - t) * (1 - t) * (1 - t) / 6;
  weights[1] = (4 + t * t * (3 * t - 6)) / 6;
  weights[3] = t * t * t / 6;
  weights[2] = 1 - weights[0] - weights[1] - weights[3];
}

// (real, imaginary, weight) as in ImageSamples, for the lattice's point turned to (kx, ky).
THAW_INLINE float3 SampleImage(const search::Space& space, const ImageView& image, int point,
                               float kx, float ky) {
  const float sign = copysignf(1, kx);
  const float x = kx * sign * image.layout.period_angstrom;
  const float y = ky * sign * image.layout.period_angstrom;
  float along_x[4], along_y[4];
  SplineWeights(x - floorf(x), along_x);
  SplineWeights(y - floorf(y), along_y);
  const float4* corner =
      image.knots + image.layout.Index(__float2int_rd(x) - 1, __float2int_rd(y) - 1);
  float3 sum = make_float3(0, 0, 0);
  THAW_UNROLL
  for (int i = 0; i < 16; ++i) {
    const float4 knot = __ldg(corner + i / 4 * (image.layout.radius + 2) + i % 4);
    const float weight = along_x[i % 4] * along_y[i / 4];
    sum = make_float3(sum.x + weight * knot.x, sum.y + weight * knot.y, sum.z + weight * knot.z);
  }
  const float area = space.area[point];
  return make_float3(sum.x * area, sum.y * area * sign,
                     sum.z * area - (point == 0 ? image.mean_weight : 0));
}

// In counts of the grid's unit, times 2¹⁵. Integers spare a slow conversion for every corner.
THAW_INLINE void CutSlice(const GridView& grid, const Rotation& view, float kx, float ky,
                          float2 (&values)[kLanes]) {
  const float sign = copysignf(1, kx * view.x.x + ky * view.y.x);
  const float scale = sign * grid.period_angstrom;
  const float x = fabsf((kx * view.x.x + ky * view.y.x) * scale);
  const float y = (kx * view.x.y + ky * view.y.y) * scale;
  const float z = (kx * view.x.z + ky * view.y.z) * scale;
  const float3 past = make_float3(x - floorf(x), y - floorf(y), z - floorf(z));
  const int row = grid.radius + 1;
  const int plane = row * (2 * grid.radius + 1);
  const int4* first = grid.voxels + 4 * (grid.origin + int64_t{__float2int_rd(z)} * plane +
                                         __float2int_rd(y) * row + __float2int_rd(x));
  int real[kLanes] = {}, imaginary[kLanes] = {};
  THAW_UNROLL
  for (int corner = 0; corner < 8; ++corner) {
    const int dx = corner % 2, dy = corner / 2 % 2, dz = corner / 4;
    const int weight = __float2int_rn(32768 * (dx ? past.x : 1 - past.x) *
                                      (dy ? past.y : 1 - past.y) * (dz ? past.z : 1 - past.z));
    THAW_UNROLL
    for (int quarter = 0; quarter < 4; ++quarter) {
      const int4 four = __ldg(first + 4 * (dx + dy * row + dz * plane) + quarter);
      const int pairs[4] = {four.x, four.y, four.z, four.w};
      THAW_UNROLL
      for (int i = 0; i < 4; ++i) {
        real[4 * quarter + i] += weight * static_cast<int16_t>(pairs[i]);
        imaginary[4 * quarter + i] += weight * (pairs[i] >> 16);
      }
    }
  }
  THAW_UNROLL
  for (int lane = 0; lane < kLanes; ++lane) {
    values[lane] = make_float2(real[lane], sign * imaginary[lane]);
  }
}

// Sums each lane's terms over the warp and adds them, times a factor, to `total`. At each stage a
// thread hands half of its lanes to its partner, so that all sixteen sums take sixteen shuffles.
THAW_INLINE void AddOverWarp(float (&terms)[kLanes], float own_lanes_factor, Lanes& total) {
  THAW_UNROLL
  for (int half = kLanes / 2; half > 0; half /= 2) {
    const bool upper = (threadIdx.x & half) != 0;
    THAW_UNROLL
    for (int i = 0; i < half; ++i) {
      const float given = upper ? terms[i] : terms[i + half];
      terms[i] = (upper ? terms[i + half] : terms[i]) + __shfl_xor_sync(kWholeWarp, given, half);
    }
  }
  const float sum = terms[0] + __shfl_xor_sync(kWholeWarp, terms[0], kLanes);
  // Only this thread adds here, so the order is fixed. Atomics need not wait for the old value.
  if (threadIdx.x % kWarp < kLanes) atomicAdd(&total[threadIdx.x % kLanes], sum * own_lanes_factor);
}

// A whole warp calls this.
THAW_STEP inline void AddCorrelations(const search::Space& space, const GridView& grid,
                                      const ImageView& image, int chunk,
                                      const search::Frontier& frontier, int view_index) {
  constexpr int kOwn = kChunk / kWarp;
  const int first_point = chunk * kChunk + threadIdx.x % kWarp;
  const search::View& view = frontier.poses.views[view_index];
  float2 slice[kOwn][kLanes];
  THAW_UNROLL
  for (int own = 0; own < kOwn; ++own) {
    const int point = first_point + own * kWarp;
    CutSlice(grid, view.rotation, space.kx[point], space.ky[point], slice[own]);
  }
  const float unit = grid.unit[threadIdx.x % kLanes] / 32768;
  const float step = frontier.level.shift_spacing_angstrom;
  const search::ShiftPoint* shifts = frontier.poses.shifts;
  Lanes* correlation = frontier.correlation;

  for (int s = view.first_orientation; s < view.end_orientation; ++s) {
    const search::Orientation orientation = frontier.poses.orientations[s];
    float2 cycles_per_step[kOwn], value[kOwn];
    float norms[kLanes] = {};
    THAW_UNROLL
    for (int own = 0; own < kOwn; ++own) {
      const int point = first_point + own * kWarp;
      const float kx = space.kx[point] * orientation.cos + space.ky[point] * orientation.sin;
      const float ky = space.ky[point] * orientation.cos - space.kx[point] * orientation.sin;
      const float3 sample = SampleImage(space, image, point, kx, ky);
      cycles_per_step[own] = make_float2(kx * step, ky * step);
      value[own] = make_float2(sample.x, sample.y);
      THAW_UNROLL
      for (int lane = 0; lane < kLanes; ++lane) {
        const float2 cut = slice[own][lane];
        norms[lane] += sample.z * (cut.x * cut.x + cut.y * cut.y);
      }
    }
    AddOverWarp(norms, unit * unit, frontier.norm[s]);

    for (int cell = orientation.first_cell; cell < orientation.end_cell; ++cell) {
      const search::ShiftPoint shift = shifts[cell];
      float products[kLanes] = {};
      THAW_UNROLL
      for (int own = 0; own < kOwn; ++own) {
        const float cycles = cycles_per_step[own].x * shift.x + cycles_per_step[own].y * shift.y;
        float2 ramp;  // The fast sine is accurate only within half a cycle of zero.
        __sincosf(float{2 * kPi} * (cycles - rintf(cycles)), &ramp.y, &ramp.x);
        const float2 moved = TimesConjugate(value[own], ramp);
        THAW_UNROLL
        for (int lane = 0; lane < kLanes; ++lane) {
          products[lane] += moved.x * slice[own][lane].x + moved.y * slice[own][lane].y;
        }
      }
      AddOverWarp(products, unit, correlation[cell]);
    }
  }
}

}  // namespace thaw::cuda::pose_search
