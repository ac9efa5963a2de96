// The compiler vectorises these loops, once for each instruction set, so that they can share their
// formulas with CUDA.

#include "worker/compute/cpu/plane_loops.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "worker/compute/cpu/plane_loops.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace thaw::cpu::HWY_NAMESPACE {

HWY_FLATTEN void PaintStamp(const Stamp& stamp, Plane& plane) {
  const PolarStamp place = stamp.place;
  const float *outline = stamp.outline.data(), *table = stamp.table.data();
  const int last_row = std::min<float>(plane.height - 1, place.y + place.extent);
  for (int y = std::max(0.0F, place.y - place.extent); y <= last_row; ++y) {
    const float half_chord =
        std::sqrt(std::max(0.0F, place.extent * place.extent - (y - place.y) * (y - place.y)));
    const int first = std::max(0.0F, place.x - half_chord);
    const int end = std::min<float>(plane.width, place.x + half_chord + 1);
    float* row = plane.row(y);
#pragma omp simd
    for (int x = first; x < end; ++x) row[x] += place.At(outline, table, x, y);
  }
}

HWY_FLATTEN void SampleRays(const Plane& plane, const Bounds bounds, const WallMap map,
                            std::span<const Ray> rays, float first, float step, int count,
                            float* values, float* seen) {
  const float* pixels = plane.values.data();
  const int width = plane.width, height = plane.height;
  for (const Ray ray : rays) {
#pragma omp simd
    for (int i = 0; i < count; ++i) {
      const float distance = map.FromCircle(first + i * step, ray.outline);
      const float x = ray.x + distance * ray.cosine, y = ray.y + distance * ray.sine;
      const float room = Lesser(Lesser(x - bounds.left, bounds.right - x),
                                Lesser(y - bounds.top, bounds.bottom - y));
      const float inside = Lesser(room, distance) > 0 ? 1 : 0;
      seen[i] = inside;
      values[i] = inside * LookUp(pixels, width, height, x, y);
    }
    values += count;
    seen += count;
  }
}

HWY_FLATTEN void FilterRow(const RadialGain& gain, float step_x, float y, float scale, int count,
                           const float* from, float* to) {
  const float* table = gain.values.data();
  const int entries = gain.values.size();
  const float per_cycle = 1 / gain.step_cycles_per_pixel;
#pragma omp simd
  for (int i = 0; i < count; ++i) {
    const float x = i * step_x;
    const float factor = scale * LookUp(table, entries, std::sqrt(x * x + y * y) * per_cycle);
    to[2 * i] = from[2 * i] * factor;
    to[2 * i + 1] = from[2 * i + 1] * factor;
  }
}

void AddTurned(const float* line, const float* phases, float real, float imaginary, int count,
               float* sum) {
#pragma omp simd
  for (int i = 0; i < 2 * count; i += 2) {
    const float cosine = phases[i] * real - phases[i + 1] * imaginary;
    const float sine = phases[i] * imaginary + phases[i + 1] * real;
    sum[i] += line[i] * cosine - line[i + 1] * sine;
    sum[i + 1] += line[i] * sine + line[i + 1] * cosine;
  }
}

HWY_FLATTEN void Warp(const Plane& from, const AffineMap& map, Plane& to) {
  const float* pixels = from.values.data();
  const int width = from.width, height = from.height, count = to.width;
  const float dx = map.xx, dy = map.yx;
  for (int y = 0; y < to.height; ++y) {
    const float left = map.MapX(0, y), top = map.MapY(0, y);
    float* row = to.row(y);
#pragma omp simd
    for (int x = 0; x < count; ++x)
      row[x] = SplineAt(pixels, width, height, left + x * dx, top + x * dy);
  }
}

void KeepLargest(const float* candidate, float filter, int count, float* value, float* which) {
#pragma omp simd
  for (int i = 0; i < count; ++i) {
    which[i] = candidate[i] > value[i] ? filter : which[i];
    value[i] = Greater(value[i], candidate[i]);
  }
}

}  // namespace thaw::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace thaw::cpu {

HWY_EXPORT(PaintStamp);
HWY_EXPORT(SampleRays);
HWY_EXPORT(FilterRow);
HWY_EXPORT(AddTurned);
HWY_EXPORT(Warp);
HWY_EXPORT(KeepLargest);

void PaintStamp(const Stamp& stamp, Plane& plane) {
  HWY_DYNAMIC_DISPATCH(PaintStamp)(stamp, plane);
}

void SampleRays(const Plane& plane, const Bounds& bounds, const WallMap& map,
                std::span<const Ray> rays, float first, float step, int count, float* values,
                float* seen) {
  HWY_DYNAMIC_DISPATCH(SampleRays)(plane, bounds, map, rays, first, step, count, values, seen);
}

void FilterRow(const RadialGain& gain, float step_x, float y, float scale,
               std::span<const std::complex<float>> from, std::complex<float>* to) {
  const auto* parts = reinterpret_cast<const float*>(from.data());
  HWY_DYNAMIC_DISPATCH(FilterRow)
  (gain, step_x, y, scale, from.size(), parts, reinterpret_cast<float*>(to));
}

void AddTurned(std::span<const std::complex<float>> line, const std::complex<float>* phases,
               std::complex<float> phase, std::complex<float>* sum) {
  HWY_DYNAMIC_DISPATCH(AddTurned)
  (reinterpret_cast<const float*>(line.data()), reinterpret_cast<const float*>(phases),
   phase.real(), phase.imag(), line.size(), reinterpret_cast<float*>(sum));
}

void Warp(const Plane& from, const AffineMap& map, Plane& to) {
  HWY_DYNAMIC_DISPATCH(Warp)(from, map, to);
}

void KeepLargest(const Plane& candidate, int filter, PlaneSpectrum::Best& best) {
  HWY_DYNAMIC_DISPATCH(KeepLargest)
  (candidate.values.data(), filter, candidate.values.size(), best.value.values.data(),
   best.filter.values.data());
}

}  // namespace thaw::cpu
#endif
