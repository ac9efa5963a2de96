#include "worker/compute/cuda/gpu.h"

#include <cuda_runtime.h>

#include <algorithm>
#include <mutex>
#include <vector>

#include "absl/strings/str_cat.h"
#include "proto/status_macros.h"
#include "worker/compute/cuda/stream_resources.h"
#include "worker/compute/gpu_module.h"

namespace thaw::cuda {
namespace {

// Larger batches are no faster, and the card may be shared.
constexpr int64_t kMostBatchBytes = int64_t{4} << 30;
// The rest is for the libraries, which allocate as they go.
constexpr double kShareOfFreeMemory = 0.75;

std::map<std::string, FamilyMaker>& Makers() {
  static std::map<std::string, FamilyMaker> makers;
  return makers;
}

absl::Status Usable(cudaError_t error) {
  if (error == cudaSuccess) return absl::OkStatus();
  return absl::UnavailableError(absl::StrCat("no usable GPU: ", cudaGetErrorString(error)));
}

absl::StatusOr<int> Count() {
  int count = 0;
  THAW_RETURN_IF_ERROR(Usable(cudaGetDeviceCount(&count)));
  if (count == 0) return Usable(cudaErrorNoDevice);
  return count;
}

absl::StatusOr<const Device*> Open(int index) {
  THAW_ASSIGN_OR_RETURN(const int count, Count());
  if (index < 0 || index >= count) {
    return absl::InvalidArgumentError(
        absl::StrCat("there is no GPU ", index, ": those visible are 0 to ", count - 1));
  }
  // Never destroyed, since the CUDA runtime may be gone by the time statics are.
  static auto* const gpus = new std::map<int, Gpu>;
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  cudaDeviceProp properties;
  THAW_RETURN_IF_ERROR(Usable(cudaGetDeviceProperties(&properties, index)));
  if (10 * properties.major + properties.minor < 75) {
    return absl::UnavailableError(absl::StrCat(properties.name, " has compute capability ",
                                               properties.major, ".", properties.minor,
                                               ", and thaw needs 7.5"));
  }
  THAW_RETURN_IF_ERROR(Usable(cudaSetDevice(index)));
  const Gpu::Limits limits{properties.multiProcessorCount,
                           static_cast<int>(properties.sharedMemPerBlockOptin),
                           properties.major >= 8};
  return &gpus->try_emplace(index, index, properties.name, limits).first->second;
}

}  // namespace

struct Gpu::Pool {
  std::mutex mutex;
  std::vector<std::unique_ptr<StreamResources>> idle;  // Guarded by mutex.
};

Gpu::Gpu(int index, std::string name, const Limits& limits)
    : Device(std::move(name)), index_(index), limits_(limits), pool_(std::make_unique<Pool>()) {
  for (const auto& [family, make] : Makers()) Add(family, make(*this));
}

Gpu::~Gpu() = default;

int64_t Gpu::FreeBytes() const {
  size_t free = 0;
  size_t total = 0;
  if (cudaSetDevice(index_) != cudaSuccess || cudaMemGetInfo(&free, &total) != cudaSuccess)
    return 0;
  return free;
}

absl::Status Gpu::WithLargestBatch(int64_t most, int64_t bytes_per_item,
                                   absl::FunctionRef<absl::Status(int64_t)> run) const {
  const int64_t budget = std::min<int64_t>(kShareOfFreeMemory * FreeBytes(), kMostBatchBytes);
  const int64_t fitting = std::min(most, budget / std::max<int64_t>(bytes_per_item, 1));
  for (int64_t batch = std::max<int64_t>(fitting, 1);; batch = (batch + 1) / 2) {
    absl::Status status = run(batch);
    if (batch == 1 || !absl::IsResourceExhausted(status)) return status;
  }
}

std::unique_ptr<StreamResources> Gpu::Borrow() const {
  const std::lock_guard lock(pool_->mutex);
  if (pool_->idle.empty()) return std::make_unique<StreamResources>();
  std::unique_ptr<StreamResources> resources = std::move(pool_->idle.back());
  pool_->idle.pop_back();
  return resources;
}

void Gpu::GiveBack(std::unique_ptr<StreamResources> resources) const {
  const std::lock_guard lock(pool_->mutex);
  pool_->idle.push_back(std::move(resources));
}

void RegisterFamily(const char* name, FamilyMaker make) { Makers()[name] = make; }

}  // namespace thaw::cuda

const thaw::GpuModule* thaw::ThawGpuModule() {
  static constexpr GpuModule kModule{cuda::Count, cuda::Open};
  return &kModule;
}
