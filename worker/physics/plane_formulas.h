#pragma once

// What is computed for each pixel or frequency of a micrograph. The formulas are free of branches,
// so that the loops around them become vector instructions.

#include <cmath>
#include <cstdint>

#include "worker/physics/host_device.h"

namespace thaw {

THAW_HOST_DEVICE inline float Lesser(float a, float b) { return a < b ? a : b; }
THAW_HOST_DEVICE inline float Greater(float a, float b) { return a < b ? b : a; }
THAW_HOST_DEVICE inline float Blend(float from, float to, float share) {
  return from + share * (to - from);
}

// A smooth step, from 1 where `value` is at most `full` to 0 where it is at least `none`.
THAW_HOST_DEVICE inline float Taper(float value, float full, float none) {
  const float share = Lesser(Greater((none - value) / (none - full), 0), 1);
  return share * share * (3 - 2 * share);
}

// The longest side that the interpolations below can address.
inline constexpr int kLargestPlaneSide = 16384;

// Linear interpolation in `count` values, at a place that is not negative. The last value goes on.
THAW_HOST_DEVICE inline float LookUp(const float* values, int count, float place) {
  const float held = Lesser(place, count - 1.001F);
  const int index = static_cast<int>(held);
  return Blend(values[index], values[index + 1], held - index);
}

// Bilinear interpolation in row-major values. Beyond an edge, the edge goes on.
THAW_HOST_DEVICE inline float LookUp(const float* values, int width, int height, float x, float y) {
  const float held_x = Lesser(Greater(x, 0), width - 1.001F);
  const float held_y = Lesser(Greater(y, 0), height - 1.001F);
  const int column = static_cast<int>(held_x), row = static_cast<int>(held_y);
  const int index = row * width + column;
  return Blend(Blend(values[index], values[index + 1], held_x - column),
               Blend(values[index + width], values[index + width + 1], held_x - column),
               held_y - row);
}

// The whole cycles of row `row` in a transform of `height` rows.
THAW_HOST_DEVICE inline int SignedCycles(int row, int height) {
  return 2 * row < height ? row : row - height;
}

// A spectrum that is cropped loses the partner of its new Nyquist frequency, and so drops that too.
THAW_HOST_DEVICE inline bool IsCutNyquist(int cycles, int size, int uncropped_size) {
  return size < uncropped_size && 2 * cycles == size;
}

// The four knots of a periodic cubic B-spline that reach a place, and their weights.
struct SplineKnots {
  THAW_HOST_DEVICE SplineKnots(float place, int size) {
    // Not negative for any place within sixteen periods, so that truncation rounds down.
    const int whole = static_cast<int>(place + 16.0F * size) - 16 * size;
    const float t = place - whole, s = 1 - t;
    w0 = s * s * s / 6;
    w1 = 2.0F / 3 - t * t * (1 - t / 2);
    w3 = t * t * t / 6;
    w2 = 1 - w0 - w1 - w3;
    const int wrapped = whole - (static_cast<int>((whole + 0.25F) / size + 16) - 16) * size;
    i1 = wrapped < 0 ? 0 : (wrapped < size ? wrapped : size - 1);
    i0 = i1 - 1 + (i1 == 0 ? size : 0);
    i2 = i1 + 1 - (i1 + 1 == size ? size : 0);
    i3 = i2 + 1 - (i2 + 1 == size ? size : 0);
  }

  THAW_HOST_DEVICE float Of(const float* values, int start) const {
    return w0 * values[start + i0] + w1 * values[start + i1] + w2 * values[start + i2] +
           w3 * values[start + i3];
  }

  int i0, i1, i2, i3;
  float w0, w1, w2, w3;
};

// The periodic cubic B-spline with these row-major coefficients.
THAW_HOST_DEVICE inline float SplineAt(const float* values, int width, int height, float x,
                                       float y) {
  const SplineKnots across(x, width), down(y, height);
  return down.w0 * across.Of(values, down.i0 * width) +
         down.w1 * across.Of(values, down.i1 * width) +
         down.w2 * across.Of(values, down.i2 * width) +
         down.w3 * across.Of(values, down.i3 * width);
}

// (u, v) ↦ (xx u + xy v + x, yx u + yy v + y), in pixels from 0.
struct AffineMap {
  THAW_HOST_DEVICE double MapX(double u, double v) const { return xx * u + xy * v + x; }
  THAW_HOST_DEVICE double MapY(double u, double v) const { return yx * u + yy * v + y; }

  bool IsShift() const { return xx == 1 && xy == 0 && yx == 0 && yy == 1; }
  double Determinant() const { return xx * yy - xy * yx; }

  // This map, applied to what `first` gives.
  AffineMap After(const AffineMap& first) const {
    return {xx * first.xx + xy * first.yx, xx * first.xy + xy * first.yy,
            yx * first.xx + yy * first.yx, yx * first.xy + yy * first.yy,
            MapX(first.x, first.y),        MapY(first.x, first.y)};
  }
  AffineMap Inverse() const {
    const double area = Determinant();
    return AffineMap{yy / area, -xy / area, -yx / area, xx / area}.After({.x = -x, .y = -y});
  }

  double xx = 1, xy = 0, yx = 0, yy = 1, x = 0, y = 0;
};

// The direction of (x, y), from +x toward +y, in turns from 0 to 1. Within 2 · 10⁻⁵ turns.
THAW_HOST_DEVICE inline float Turns(float x, float y) {
  const float across = std::fabs(x), up = std::fabs(y);
  const float slope = Lesser(across, up) / (Greater(across, up) + 1e-20F);
  const float square = slope * slope;
  const float octant =
      slope * (0.1590299F + square * (-0.0511166F + square * (0.0232787F - 0.0062049F * square)));
  const float quadrant = up > across ? 0.25F - octant : octant;
  const float half = x < 0 ? 0.5F - quadrant : quadrant;
  return y < 0 ? 1 - half : half;
}

// Maps the rays of a closed outline onto those of a circle. From `wall` inside the outline
// outward, distances are kept. Farther in they are stretched, so that the centre stays put.
struct WallMap {
  THAW_HOST_DEVICE float ToCircle(float distance, float outline) const {
    const float core = outline - wall;
    return distance > core ? distance - outline + radius : distance * (radius - wall) / core;
  }
  THAW_HOST_DEVICE float FromCircle(float distance, float outline) const {
    const float core = radius - wall;
    return distance > core ? distance - radius + outline : distance * (outline - wall) / core;
  }

  float radius = 0;  // Of the circle.
  float wall = 0;    // Less than the radius, and than the outline's least distance.
};

// A picture held in polar coordinates about a closed outline. Lengths are in pixels.
struct PolarStamp {
  // `outline` has the distance along each of `angles` + 1 rays, the last being the first again.
  // `table` has `columns` values along each ray of the circle, and the last of them is 0.
  THAW_HOST_DEVICE float At(const float* outline, const float* table, int column, int row) const {
    const float dx = column - x, dy = row - y;
    const float ray = Turns(dx, dy) * angles;
    const float distance =
        map.ToCircle(std::sqrt(dx * dx + dy * dy), LookUp(outline, angles + 1, ray));
    const float place = distance * columns_per_pixel;
    const float value = LookUp(table, columns, angles + 1, place, ray);
    return value * Lesser(Greater(columns - 1 - place, 0), 1);
  }

  float x = 0, y = 0;
  float extent = 0;  // Nothing lies farther than this from the centre.
  WallMap map;
  float columns_per_pixel = 1;
  int angles = 0, columns = 0;
};

}  // namespace thaw
