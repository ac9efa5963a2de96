#include "worker/daemon/devices.h"

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "proto/log.h"
#include "proto/process.h"
#include "worker/daemon/shared_memory.h"

namespace thaw::daemon {

absl::StatusOr<std::vector<DeviceChoice>> ChooseDevices(const std::string& flag,
                                                        absl::StatusOr<int> (*gpus)()) {
  const std::string word = absl::AsciiStrToLower(flag);
  std::vector<DeviceChoice> cpu = {std::nullopt};
  if (word == "cpu") return cpu;
  std::vector<DeviceChoice> chosen;
  if (!word.empty() && word != "gpu") {
    for (const absl::string_view part : absl::StrSplit(word, ',')) {
      int number = 0;
      if (!absl::SimpleAtoi(part, &number) || number < 0 ||
          std::ranges::count(chosen, number) > 0) {
        return absl::InvalidArgumentError(
            "--device must be cpu, gpu, or different GPUs such as 0,2, not '" + flag + "'");
      }
      chosen.emplace_back(number);
    }
  }
  const absl::StatusOr<int> count = gpus();
  if (!count.ok() && word.empty()) {
    LogInfo(absl::StrCat("no GPU is used: ", count.status().message()));
    return cpu;
  }
  if (!count.ok()) {
    return absl::InvalidArgumentError(
        absl::StrCat("--device ", flag, ": ", count.status().message()));
  }
  if (chosen.empty()) {
    chosen.resize(*count);
    for (int number = 0; number < *count; ++number) chosen[number] = number;
  }
  if (std::ranges::max(chosen) < *count) return chosen;
  return absl::InvalidArgumentError(
      absl::StrCat("--device ", flag, ": the GPUs here are numbered from 0 to ", *count - 1));
}

absl::StatusOr<int> CountGpusAside() {
  struct Answer {
    int count = 0;
    std::array<char, 1024> reason{};
  };
  const SharedMemory<Answer> answer;
  const pid_t child = fork();
  if (child < 0) return absl::InternalError("no process can be started");
  if (child == 0) {
    const absl::StatusOr<int> count = CountGpus();
    answer->count = count.value_or(0);
    count.status().message().copy(answer->reason.data(), answer->reason.size() - 1);
    _exit(0);
  }
  int wait_status = 0;
  waitpid(child, &wait_status, 0);
  if (wait_status != 0)
    return absl::InternalError("the search for GPUs " + DescribeExit(wait_status));
  if (answer->count > 0) return answer->count;
  return absl::NotFoundError(answer->reason.data());
}

absl::StatusOr<const Device*> OpenDevice(DeviceChoice choice) {
  if (choice) return OpenGpu(*choice);
  return &CpuDevice();
}

}  // namespace thaw::daemon
