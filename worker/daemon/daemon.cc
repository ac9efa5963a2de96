#include "worker/daemon/daemon.h"

#include <omp.h>

#include <iostream>

#include "proto/command_line.h"
#include "proto/log.h"
#include "proto/process.h"
#include "worker/daemon/supervisor.h"
#include "worker/parity/self_test.h"

namespace thaw::daemon {
namespace {

absl::Status SelfTest(std::span<const DeviceChoice> devices) {
  absl::Status status;
  for (const DeviceChoice choice : devices) {
    const absl::StatusOr<const Device*> device = OpenDevice(choice);
    status.Update(device.ok() ? PrintSelfTest(**device, std::cout) : device.status());
  }
  return status;
}

absl::Status RunWorker(int argc, const char* const* argv, const Registry& registry) {
  WorkerOptions options;
  THAW_ASSIGN_OR_RETURN(const auto* parsed, ParseCommandLine(argc, argv, options));
  if (parsed == nullptr) return absl::OkStatus();
  if (!options.has_profile() && !options.self_test()) {
    return absl::InvalidArgumentError("--profile is required");
  }
  StartLog("thaw-worker", options.quiet());
  THAW_ASSIGN_OR_RETURN(
      const std::vector<DeviceChoice> devices,
      ChooseDevices(options.intake_only() ? "cpu" : options.device(), CountGpusAside));
  if (options.self_test()) {
    if (options.has_threads()) omp_set_num_threads(options.threads());
    return SelfTest(devices);
  }
  THAW_ASSIGN_OR_RETURN(const Profile profile, ReadProfile(options.profile()));
  return Supervise(options, profile, registry, devices);
}

}  // namespace

int WorkerMain(int argc, const char* const* argv, const Registry& registry) {
  return ExitStatus("thaw-worker", RunWorker(argc, argv, registry));
}

}  // namespace thaw::daemon
