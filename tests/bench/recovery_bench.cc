// Scores the likelihoods of particles from `thaw simulate` against their truth, with the figures
// that docs/performance.md defines. It needs no Python, so it runs from the bundle.

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <numeric>

#include "proto/status_macros.h"
#include "worker/io/npy.h"
#include "worker/io/star.h"

namespace thaw {
namespace {

constexpr double kLeastGain = 1e-3;  // Bounds what one confident mistake can cost.
constexpr double kLeastParticles = 30;

// From 0, and −1 for junk.
absl::StatusOr<std::vector<int>> TrueModels(const std::string& path) {
  THAW_ASSIGN_OR_RETURN(const io::FileHandle file, io::OpenFile(path));
  THAW_ASSIGN_OR_RETURN(const io::StarFile star, io::StarFile::Read(file));
  const io::StarTable& table = star.tables().back();
  const std::optional<int> column = table.Column("rlnClassNumber");
  if (!column) return io::BadInput(path, "is not a truth.star");
  std::vector<int> models;
  std::vector<std::string_view> values;
  for (const std::string_view row : table.rows) {
    io::SplitStarRow(row, values);
    models.push_back(std::stoi(std::string(values[*column])) - 1);
  }
  return models;
}

absl::Status Score(const std::string& truth_path, const std::string& matrix_path) {
  THAW_ASSIGN_OR_RETURN(const std::vector<int> truth, TrueModels(truth_path));
  THAW_ASSIGN_OR_RETURN(const io::FileHandle file, io::OpenFile(matrix_path));
  THAW_ASSIGN_OR_RETURN(const io::NpyArray logs, io::ReadNpy(*file));
  if (logs.shape.size() != 2 || logs.shape[0] != std::ssize(truth) ||
      logs.shape[1] <= std::ranges::max(truth)) {
    return io::BadInput(matrix_path, "does not belong to ", truth_path);
  }
  const int models = logs.shape[1];
  const double count = truth.size() - std::ranges::count(truth, -1);
  std::vector<double> shares(models), sums(models), squares(models), gains(models);
  for (const int model : truth) {
    if (model >= 0) shares[model] += 1 / count;
  }
  double achieved = 0, claimed = 0;
  for (size_t row = 0; row < truth.size(); ++row) {
    if (truth[row] < 0) continue;
    const std::span<const double> values(&logs.values[row * models], models);
    const double largest = std::ranges::max(values);
    // A particle that was left out says nothing.
    for (int m = 0; m < models; ++m)
      gains[m] = std::isnan(largest) ? 1 : std::exp(values[m] - largest);
    const double evidence = std::inner_product(gains.begin(), gains.end(), shares.begin(), 0.0);
    for (int m = 0; m < models; ++m) {
      const double gain = gains[m] / evidence;
      if (m == truth[row]) achieved += std::log(gain + kLeastGain) / count;
      claimed += shares[m] * gain * std::log(gain + kLeastGain) / count;
      sums[m] += gain / count;
      squares[m] += gain * gain / count;
    }
  }
  double worst_bias = 0;
  for (int m = 0; m < models; ++m) {
    if (shares[m] * count < kLeastParticles) continue;
    const double standard_error = std::sqrt((squares[m] - sums[m] * sums[m]) / count);
    worst_bias = std::max(worst_bias, std::abs(sums[m] - 1) / standard_error);
  }
  std::printf("Information %.3f, overconfidence %.3f, worst bias %.1f\n", achieved,
              claimed - achieved, worst_bias);
  return absl::OkStatus();
}

}  // namespace
}  // namespace thaw

int main(int argc, char** argv) {
  const absl::Status status =
      argc == 3 ? thaw::Score(argv[1], argv[2])
                : absl::InvalidArgumentError("usage: recovery_bench truth.star log_likelihood.npy");
  if (!status.ok()) std::fprintf(stderr, "%s\n", std::string(status.message()).c_str());
  return status.ok() ? 0 : 1;
}
