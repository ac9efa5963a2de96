#include "worker/compute/primitives.h"

#include <cmath>

#include "proto/status_macros.h"
#include "worker/parity/check.h"

namespace thaw {
namespace {

template <Primitives::Factors kFactors>
absl::StatusOr<Trial> Multiply(const Device& device, int scale) {
  // Tensor cores reach their rate only on round sizes.
  const int side = 64 * std::lround(std::sqrt(scale));
  const int rows = scale == 1 ? 37 : side;
  const int columns = scale == 1 ? 53 : side;
  const int depth = scale == 1 ? 71 : side;
  Trial trial{.values = std::vector<float>(rows * columns), .work = 2e-9 * rows * columns * depth};
  THAW_ASSIGN_OR_RETURN(trial.seconds,
                        device.Get<Primitives>().Multiply(
                            rows, columns, depth, kFactors, TrialValues(rows * depth, 1).data(),
                            TrialValues(depth * columns, 2).data(), trial.values.data()));
  return trial;
}

absl::StatusOr<Trial> Transform(const Device& device, int scale) {
  const int box = scale == 1 ? 33 : 128;
  const int count = 2 + scale;
  const size_t frequencies = count * box * (box / 2 + 1);
  Trial trial{.values = std::vector<float>(2 * frequencies), .work = 1e-6 * count * box * box};
  THAW_ASSIGN_OR_RETURN(
      trial.seconds,
      device.Get<Primitives>().Transform(
          box, TrialValues(count * box * box, 3),
          {reinterpret_cast<std::complex<float>*>(trial.values.data()), frequencies}));
  return trial;
}

absl::StatusOr<Trial> Copy(const Device& device, int scale) {
  const std::vector<float> from = TrialValues(20011 * scale, 4);
  Trial trial{.values = std::vector<float>(from.size()), .work = 8e-9 * from.size()};
  THAW_ASSIGN_OR_RETURN(trial.seconds, device.Get<Primitives>().Copy(from, trial.values));
  return trial;
}

absl::StatusOr<Trial> SumRows(const Device& device, int scale) {
  const int rows = 19 * scale;
  const std::vector<float> matrix = TrialValues(rows * 1001, 5);
  Trial trial{.values = std::vector<float>(rows), .work = 4e-9 * matrix.size()};
  const Stopwatch stopwatch;
  THAW_RETURN_IF_ERROR(device.Get<Primitives>().SumRows(matrix, trial.values));
  trial.seconds = stopwatch.Seconds();
  return trial;
}

}  // namespace

void AddPrimitivesChecks(std::vector<ParityCheck>& checks) {
  using enum Primitives::Factors;
  const std::string family = Primitives::kName;
  // TF32 and float16 keep ten bits of each factor.
  checks.insert(checks.end(), {{family, "product in float32", 1e-5, "GFLOP", Multiply<kFloat32>},
                               {family, "product in TF32", 2e-3, "GFLOP", Multiply<kTensorFloat32>},
                               {family, "product in float16", 2e-3, "GFLOP", Multiply<kFloat16>},
                               {family, "2D FFT", 1e-5, "megapixels", Transform},
                               {family, "copy, read plus written", 0, "GB", Copy},
                               {family, "upload and sum", 1e-5, "GB", SumRows}});
}

}  // namespace thaw
