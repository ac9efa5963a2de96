#include "worker/parity/self_test.h"

#include <algorithm>
#include <cmath>
#include <ostream>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "proto/status_macros.h"
#include "worker/compute/parallel.h"

namespace thaw {
namespace {

constexpr int kMostChecksAtOnce = 4;  // Each has its own stream and pinned memory.
constexpr int kLargestScale = 4096;
constexpr double kTimedSeconds = 0.1;  // Long enough to time.
constexpr double kTrialSeconds = 0.5;  // Too long to enlarge, with the making up of the problem.

absl::Status Judge(const ParityCheck& check, const Device& device,
                   const absl::StatusOr<double>& error) {
  if (error.ok() && *error <= check.tolerance) return absl::OkStatus();
  const std::string culprit =
      absl::StrCat(device.name(), " failed its self-test in ", check.family, ", ", check.operation);
  if (!error.ok())
    return absl::InternalError(absl::StrCat(culprit, ": ", error.status().message()));
  return absl::InternalError(absl::StrFormat("%s: it differs from the CPU by %.1e, more than %.0e",
                                             culprit, *error, check.tolerance));
}

absl::Status RequireChecks(const Device& device, std::span<const ParityCheck> checks) {
  for (const auto& [name, family] : device.families()) {
    if (std::ranges::count(checks, name, &ParityCheck::family) > 0) continue;
    return absl::InternalError(absl::StrCat(device.name(), " has no parity check for ", name));
  }
  return absl::OkStatus();
}

// Work per second on the largest problem that is quick and fits in memory.
absl::StatusOr<double> Rate(const ParityCheck& check, const Device& device) {
  double rate = 0;
  for (int scale = 1; scale <= kLargestScale; scale *= 4) {
    const Stopwatch stopwatch;
    const absl::StatusOr<Trial> trial = check.run(device, scale);
    if (scale > 1 && absl::IsResourceExhausted(trial.status())) break;
    THAW_RETURN_IF_ERROR(trial.status());
    rate = std::max(rate, trial->work / trial->seconds);
    if (trial->seconds > kTimedSeconds || stopwatch.Seconds() > kTrialSeconds) break;
  }
  return rate;
}

}  // namespace

absl::StatusOr<double> ParityError(const ParityCheck& check, const Device& device) {
  THAW_ASSIGN_OR_RETURN(const Trial expected, check.run(CpuDevice(), 1));
  THAW_ASSIGN_OR_RETURN(const Trial found, check.run(device, 1));
  if (found.values.size() != expected.values.size()) {
    return absl::InternalError(
        absl::StrCat("it gave ", found.values.size(), " values, not ", expected.values.size()));
  }
  double difference = 0;
  double norm = 0;
  for (size_t i = 0; i < found.values.size(); ++i) {
    difference += std::pow(double{found.values[i]} - expected.values[i], 2);
    norm += std::pow(expected.values[i], 2);
  }
  return std::isfinite(difference) ? std::sqrt(difference / norm) : NAN;
}

absl::Status VerifyDevice(const Device& device, std::span<const ParityCheck> checks) {
  // Every job waits for this, and most of it is the loading of libraries and the CPU's side.
  THAW_RETURN_IF_ERROR(ParallelFor(
      checks.size(),
      [&](int index) {
        const ParityCheck& check = checks[index];
        if (!device.families().contains(check.family)) return absl::OkStatus();
        return Judge(check, device, ParityError(check, device));
      },
      kMostChecksAtOnce));
  return RequireChecks(device, checks);
}

absl::Status PrintSelfTest(const Device& device, std::ostream& out,
                           std::span<const ParityCheck> checks) {
  constexpr char kRow[] = "%-44s %9s %9s  %-6s %s\n";
  out << absl::StrFormat("%s, %.1f GB free\n", device.name(), device.FreeBytes() / 1e9)
      << absl::StrFormat(kRow, "Operation", "Error", "Tolerance", "Result", "Rate");
  absl::Status verdict = RequireChecks(device, checks);
  for (const ParityCheck& check : checks) {
    const absl::StatusOr<double> error = ParityError(check, device);
    absl::Status status = Judge(check, device, error);
    const absl::StatusOr<double> rate = status.ok() ? Rate(check, device) : status;
    if (status.ok() && !rate.ok()) status = Judge(check, device, rate);
    verdict.Update(status);
    const bool borrowed = &device != &CpuDevice() && !device.families().contains(check.family);
    out << absl::StrFormat(kRow, absl::StrCat(check.family, ": ", check.operation),
                           error.ok() ? absl::StrFormat("%.1e", *error) : "-",
                           absl::StrFormat("%.0e", check.tolerance), status.ok() ? "ok" : "FAILED",
                           rate.ok() ? absl::StrFormat("%.*f %s/s%s", *rate < 100 ? 2 : 0, *rate,
                                                       check.unit, borrowed ? ", on the CPU" : "")
                                     : "-")
        << std::flush;
  }
  return verdict;
}

}  // namespace thaw
