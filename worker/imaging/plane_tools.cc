#include "worker/imaging/plane_tools.h"

#include <algorithm>
#include <cmath>

namespace thaw {

Plane Resized(const Plane& plane, int width, int height) {
  Plane result(width, height);
  for (int y = 0; y < std::min(height, plane.height); ++y) {
    std::copy_n(plane.row(y), std::min(width, plane.width), result.row(y));
  }
  return result;
}

void MirrorIntoMargin(int width, int height, Plane& plane) {
  // Line `size + i` blends these two.
  const auto after = [](int size, int i) { return std::max(0, size - 1 - i); };
  const auto before = [](int size, int margin, int i) { return std::min(size, margin - i) - 1; };
  const int columns = plane.width - width, rows = plane.height - height;
  for (int y = 0; y < height; ++y) {
    float* row = plane.row(y);
    for (int i = 0; i < columns; ++i) {
      row[width + i] =
          Blend(row[before(width, columns, i)], row[after(width, i)], Taper(i, 0, columns));
    }
  }
  for (int i = 0; i < rows; ++i) {
    const float *first = plane.row(before(height, rows, i)), *last = plane.row(after(height, i));
    float* row = plane.row(height + i);
    const float share = Taper(i, 0, rows);
    for (int x = 0; x < plane.width; ++x) row[x] = Blend(first[x], last[x], share);
  }
}

Plane Halved(const Plane& plane) {
  Plane half((plane.width + 1) / 2, (plane.height + 1) / 2);
  std::vector<float> line(plane.width + 2);  // Zeros lie beyond the edges.
  for (int y = 0; y < half.height; ++y) {
    const float *above = plane.row(std::max(0, 2 * y - 1)), *middle = plane.row(2 * y),
                *below = plane.row(std::min(plane.height - 1, 2 * y + 1));
#pragma omp simd
    for (int x = 0; x < plane.width; ++x) line[x + 1] = above[x] + 2 * middle[x] + below[x];
    for (int x = 0; x < half.width; ++x) {
      half.row(y)[x] = (line[2 * x] + 2 * line[2 * x + 1] + line[2 * x + 2]) / 16;
    }
  }
  return half;
}

void AddTo(const Plane& term, float factor, Plane& sum) {
#pragma omp simd
  for (size_t i = 0; i < sum.values.size(); ++i) sum.values[i] += factor * term.values[i];
}

void Standardize(const Plane& from, float mean, float unit, float limit, Plane& to) {
  const float scale = 1 / unit;
  for (int y = 0; y < from.height; ++y) {
    const float* source = from.row(y);
    float* target = to.row(y);
#pragma omp simd
    for (int x = 0; x < from.width; ++x) {
      const float value = (source[x] - mean) * scale;
      target[x] = std::fabs(value) < 1e30F ? Lesser(Greater(value, -limit), limit) : 0;
    }
  }
}

std::vector<float> RadialProduct(std::span<const std::complex<float>> first,
                                 std::span<const std::complex<float>> second, int width, int height,
                                 float step) {
  const int bins = 0.5F / step + 2, pitch = width / 2 + 1;
  std::vector<double> sums(bins), counts(bins);
  for (int row = 0; row < height; ++row) {
    const float y = SignedCycles(row, height) / (step * height);
    // Column 0 holds whatever is constant along rows, such as a detector's stripes.
    for (int column = 1; column < pitch;) {
      const float x = column / (step * width);
      const int bin = std::lround(std::sqrt(x * x + y * y));
      if (bin >= bins) break;
      const float last_x = std::sqrt((bin + 0.5F) * (bin + 0.5F) - y * y);
      const int end = std::clamp<int>(last_x * step * width + 1, column + 1, pitch);
      float sum = 0;
      counts[bin] += end - column;
      for (; column < end; ++column) {
        const std::complex<float> a = first[row * pitch + column], b = second[row * pitch + column];
        sum += a.real() * b.real() + a.imag() * b.imag();
      }
      sums[bin] += sum;
    }
  }
  std::vector<float> means(bins);
  for (int bin = bins - 1; bin >= 0; --bin) {
    const float above = bin + 1 < bins ? means[bin + 1] : 0;
    means[bin] = counts[bin] > 0 ? sums[bin] / counts[bin] / width / height : above;
  }
  return means;
}

float Median(std::vector<float> values) {
  if (values.empty()) return 0;
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::ranges::nth_element(values, middle);
  return *middle;
}

}  // namespace thaw
