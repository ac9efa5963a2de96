#include "worker/compute/primitives.h"

#include <algorithm>
#include <numeric>

#include "proto/status_macros.h"
#include "worker/compute/fft.h"
#include "worker/compute/gemm.h"
#include "worker/compute/parallel.h"
#include "worker/compute/stopwatch.h"

namespace thaw {
namespace {

// Calls body(first, count) on all cores for pieces of the range, and returns the seconds.
absl::StatusOr<double> TimePieces(int64_t total, int64_t piece,
                                  absl::FunctionRef<void(int64_t, int64_t)> body) {
  const Stopwatch stopwatch;
  THAW_RETURN_IF_ERROR(ParallelFor((total + piece - 1) / piece, [&](int index) {
    body(index * piece, std::min(piece, total - index * piece));
    return absl::OkStatus();
  }));
  return stopwatch.Seconds();
}

class CpuPrimitives : public Primitives {
 public:
  absl::StatusOr<double> Multiply(int rows, int columns, int depth, Factors /*factors*/,
                                  const float* left, const float* right,
                                  float* product) const override {
    return TimePieces(rows, 256, [&](int64_t first, int64_t count) {
      thaw::Multiply(count, columns, depth, left + first * depth, right, product + first * columns);
    });
  }

  absl::StatusOr<double> Transform(int box, std::span<const float> images,
                                   std::span<std::complex<float>> spectra) const override {
    const ImageFft fft(box);
    return TimePieces(images.size() / (box * box), 1, [&](int64_t index, int64_t /*count*/) {
      const std::span<const float> image = images.subspan(index * box * box, box * box);
      const HalfSpectrum spectrum = fft.ForwardAboutCorner({image.begin(), image.end()});
      std::ranges::copy(spectrum.values, &spectra[index * spectrum.values.size()]);
    });
  }

  absl::StatusOr<double> Copy(std::span<const float> from, std::span<float> to) const override {
    return TimePieces(from.size(), 1 << 20, [&](int64_t first, int64_t count) {
      std::copy_n(&from[first], count, &to[first]);
    });
  }

  absl::Status SumRows(std::span<const float> matrix, std::span<float> sums) const override {
    const int64_t columns = matrix.size() / sums.size();
    return ParallelFor(sums.size(), [&](int row) {
      const std::span<const float> values = matrix.subspan(row * columns, columns);
      sums[row] = std::reduce(values.begin(), values.end());
      return absl::OkStatus();
    });
  }
};

}  // namespace

const Primitives& Primitives::OnCpu() {
  static const CpuPrimitives primitives;
  return primitives;
}

}  // namespace thaw
