#include "worker/compute/device.h"

#include <dlfcn.h>

#include <filesystem>
#include <fstream>
#include <limits>

#include "absl/strings/str_cat.h"
#include "proto/status_macros.h"
#include "worker/compute/gpu_module.h"

namespace thaw {
namespace {

class Cpu : public Device {
 public:
  Cpu() : Device("CPU") {}

  int64_t FreeBytes() const override {
    std::ifstream table("/proc/meminfo");
    std::string key;
    for (int64_t kilobytes = 0; table >> key >> kilobytes;) {
      if (key == "MemAvailable:") return kilobytes * 1024;
      table.ignore(std::numeric_limits<std::streamsize>::max(), '\n');
    }
    return 0;
  }
};

absl::StatusOr<const GpuModule*> LoadModule() {
  // Asked first, since CUDA's other libraries are slow to load.
  if (dlopen("libcuda.so.1", RTLD_LAZY) == nullptr) {
    return absl::UnavailableError(absl::StrCat("no NVIDIA driver: ", dlerror()));
  }
  std::error_code error;
  // From bin/, or from the tests/ beside it.
  const std::filesystem::path folder =
      std::filesystem::read_symlink("/proc/self/exe", error).parent_path();
  const std::filesystem::path path =
      (folder.filename() == "tests" ? folder.parent_path() / "bin" : folder) / "libthaw-cuda.so";
  if (error || !std::filesystem::exists(path, error)) {
    return absl::UnavailableError("thaw was built without CUDA: there is no " + path.string());
  }
  void* module = dlopen(path.c_str(), RTLD_NOW);
  void* entry = module == nullptr ? nullptr : dlsym(module, "ThawGpuModule");
  if (entry == nullptr) {
    return absl::UnavailableError(absl::StrCat("cannot load CUDA's libraries: ", dlerror()));
  }
  return reinterpret_cast<decltype(&ThawGpuModule)>(entry)();
}

const absl::StatusOr<const GpuModule*>& Module() {
  static const absl::StatusOr<const GpuModule*> module = LoadModule();
  return module;
}

}  // namespace

const Device& CpuDevice() {
  static const Cpu cpu;
  return cpu;
}

absl::StatusOr<int> CountGpus() {
  THAW_ASSIGN_OR_RETURN(const GpuModule* module, Module());
  return module->count();
}

absl::StatusOr<const Device*> OpenGpu(int index) {
  THAW_ASSIGN_OR_RETURN(const GpuModule* module, Module());
  return module->open(index);
}

}  // namespace thaw
