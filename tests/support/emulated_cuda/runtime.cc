// Two GPUs, with the least shared memory that thaw supports. They do what CUDA may do at its least
// convenient: work runs only once something waits for it, save that some uploads run at once; fresh
// memory is NaN; and under AddressSanitizer the host cannot touch a GPU's memory.

#include <array>
#include <cstdlib>
#include <deque>
#include <map>
#include <mutex>
#include <random>
#include <string>
#include <utility>

#include "tests/support/emulated_cuda/emulator.h"
#include "tests/support/emulated_cuda/memory_limit.h"
#include "tests/support/emulated_cuda/sanitizers.h"

// NOLINTBEGIN(readability-identifier-naming): the names are NVIDIA's.

struct CUstream_st {
  int gpu;
  std::deque<std::function<void()>> queue;
  int64_t queued = 0;
  int64_t done = 0;
};

struct CUevent_st {
  cudaStream_t stream = nullptr;
  int64_t position = 0;
};

namespace thaw::emulation {
namespace {

constexpr int kGpus = 2;
constexpr int kPinned = -1;  // In place of a GPU.
constexpr int kUsualSharedBytes = 48 << 10;
constexpr int kMostSharedBytes = 64 << 10;

struct Allocation {
  size_t bytes;
  int gpu;
};

// For the tests of whole programs, which cannot call SetMemory.
int64_t FirstRealBytes() {
  const char* given = std::getenv("THAW_EMULATED_BYTES");
  return given == nullptr ? kDefaultMemoryBytes : std::stoll(given);
}

struct Machine {
  std::recursive_mutex mutex;  // Guards the rest, and the fibers.
  std::map<const char*, Allocation> allocations;
  std::deque<CUstream_st> streams;
  std::deque<CUevent_st> events;
  std::map<const void*, int> shared_limits;
  int64_t reported_bytes = kDefaultMemoryBytes;
  int64_t real_bytes = FirstRealBytes();
  std::array<int64_t, kGpus> used_bytes = {};
  bool deadlocked = false;
  std::mt19937 coin;  // NOLINT(bugprone-random-generator-seed): runs must repeat.
};

Machine& machine = *new Machine;
thread_local int current_gpu = 0;
thread_local const char* complaint = "";

cudaError_t Refuse(const char* why) {
  complaint = why;
  return cudaErrorInvalidValue;
}

bool Within(const void* memory, size_t bytes, int gpu) {
  const std::lock_guard lock(machine.mutex);
  const char* start = static_cast<const char*>(memory);
  auto found = machine.allocations.upper_bound(start);
  if (found == machine.allocations.begin()) return false;
  const auto& [base, allocation] = *--found;
  return allocation.gpu == gpu && start - base + bytes <= allocation.bytes;
}

void HideGpuMemory(bool hide) {
  if (__asan_poison_memory_region == nullptr) return;
  for (const auto& [base, allocation] : machine.allocations) {
    if (allocation.gpu == kPinned) continue;
    (hide ? __asan_poison_memory_region : __asan_unpoison_memory_region)(base, allocation.bytes);
  }
}

void RunUntil(const CUevent_st& point) {
  while (point.stream != nullptr && point.stream->done < point.position) {
    point.stream->queue.front()();
    point.stream->queue.pop_front();
    ++point.stream->done;
  }
}

void Await(const CUevent_st& point) {
  if (point.stream == nullptr || point.stream->done >= point.position) return;
  HideGpuMemory(false);
  RunUntil(point);
  HideGpuMemory(true);
}

// Unlike a real fault, this one is reported once, so that other tests can follow.
cudaError_t TakeFault() {
  return std::exchange(machine.deadlocked, false) ? cudaErrorLaunchFailure : cudaSuccess;
}

cudaError_t Allocate(void** memory, size_t bytes, int gpu) {
  if (posix_memalign(memory, 256, bytes) != 0) return cudaErrorMemoryAllocation;
  std::memset(*memory, 0xff, bytes);
  machine.allocations[static_cast<char*>(*memory)] = {bytes, gpu};
  return cudaSuccess;
}

}  // namespace

void SetMemory(int64_t reported_bytes, int64_t real_bytes) {
  const std::lock_guard lock(machine.mutex);
  machine.reported_bytes = reported_bytes;
  machine.real_bytes = real_bytes;
}

bool OnGpu(const void* memory, size_t bytes) { return Within(memory, bytes, current_gpu); }

cudaError_t Enqueue(cudaStream_t stream, std::function<void()> work) {
  const std::lock_guard lock(machine.mutex);
  if (stream == nullptr || stream->gpu != current_gpu) return Refuse("a stream of another GPU");
  stream->queue.push_back(std::move(work));
  ++stream->queued;
  return cudaSuccess;
}

cudaError_t Launch(const cudaLaunchConfig_t& launch, const void* kernel,
                   std::initializer_list<const void*> pointers, std::function<void()> thread) {
  const dim3& blocks = launch.gridDim;
  const dim3& threads = launch.blockDim;
  const uint64_t thread_count = uint64_t{threads.x} * threads.y * threads.z;
  if (blocks.x > INT32_MAX || blocks.y > 65535 || blocks.z > 65535)
    return Refuse("too many blocks");
  if (thread_count == 0 || thread_count > 1024 || threads.z > 64) return Refuse("a bad block size");
  cudaFuncAttributes attributes;
  cudaFuncGetAttributes(&attributes, kernel);
  if (launch.dynamicSmemBytes > attributes.maxDynamicSharedSizeBytes) {
    return Refuse("too much shared memory");
  }
  for (const void* pointer : pointers) {
    if (pointer != nullptr && !OnGpu(pointer, 0)) return Refuse("a pointer that is not on the GPU");
  }
  return Enqueue(launch.stream, [launch, thread = std::move(thread)] {
    if (!RunGrid(launch, thread)) machine.deadlocked = true;
  });
}

}  // namespace thaw::emulation

using namespace thaw::emulation;

const char* cudaGetErrorString(cudaError_t error) {
  if (error == cudaErrorMemoryAllocation) return "out of memory";
  if (error == cudaErrorLaunchFailure) return "a warp waits for a lane that never comes";
  return complaint;
}

cudaError_t cudaGetLastError() { return cudaSuccess; }

cudaError_t cudaGetDeviceCount(int* count) {
  *count = kGpus;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int /*device*/) {
  *properties = {"Emulated GPU", 8, 0, 2, kMostSharedBytes};
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* device) {
  *device = current_gpu;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  current_gpu = device;
  return cudaSuccess;
}

cudaError_t cudaDeviceSynchronize() {
  const std::lock_guard lock(machine.mutex);
  for (CUstream_st& stream : machine.streams) {
    if (stream.gpu == current_gpu) Await({&stream, stream.queued});
  }
  return machine.deadlocked ? cudaErrorLaunchFailure : cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  const std::lock_guard lock(machine.mutex);
  *total = machine.reported_bytes;
  *free = std::max<int64_t>(machine.reported_bytes - machine.used_bytes[current_gpu], 0);
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** memory, size_t bytes) {
  const std::lock_guard lock(machine.mutex);
  int64_t& used = machine.used_bytes[current_gpu];
  if (bytes > std::max<int64_t>(machine.real_bytes - used, 0)) return cudaErrorMemoryAllocation;
  if (const cudaError_t error = Allocate(memory, bytes, current_gpu)) return error;
  used += bytes;
  if (__asan_poison_memory_region != nullptr) __asan_poison_memory_region(*memory, bytes);
  return cudaSuccess;
}

cudaError_t cudaMallocHost(void** memory, size_t bytes) {
  const std::lock_guard lock(machine.mutex);
  return Allocate(memory, bytes, kPinned);
}

cudaError_t cudaFree(void* memory) {
  const std::lock_guard lock(machine.mutex);
  const auto node = machine.allocations.extract(static_cast<char*>(memory));
  if (node.empty()) return Refuse("freeing what was not allocated");
  machine.used_bytes[node.mapped().gpu] -= node.mapped().bytes;
  std::free(memory);
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* to, int byte, size_t bytes, cudaStream_t stream) {
  if (!OnGpu(to, bytes)) return Refuse("a range outside its buffer");
  return Enqueue(stream, [=] { std::memset(to, byte, bytes); });
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  const std::lock_guard lock(machine.mutex);
  if (!Within(to, bytes, kind == cudaMemcpyDeviceToHost ? kPinned : current_gpu) ||
      !Within(from, bytes, kind == cudaMemcpyHostToDevice ? kPinned : current_gpu)) {
    return Refuse("a range outside its buffer");
  }
  if (const cudaError_t error = Enqueue(stream, [=] { std::memcpy(to, from, bytes); }))
    return error;
  if (kind == cudaMemcpyHostToDevice && machine.coin() % 2 == 0) Await({stream, stream->queued});
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
  const std::lock_guard lock(machine.mutex);
  *stream = &machine.streams.emplace_back(CUstream_st{current_gpu});
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  const std::lock_guard lock(machine.mutex);
  Await({stream, stream->queued});
  return TakeFault();
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  const std::lock_guard lock(machine.mutex);
  return Enqueue(stream, [point = *event] { RunUntil(point); });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  const std::lock_guard lock(machine.mutex);
  *event = &machine.events.emplace_back();
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  const std::lock_guard lock(machine.mutex);
  *event = {stream, stream->queued};
  return cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  const std::lock_guard lock(machine.mutex);
  Await(*event);
  return TakeFault();
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* kernel) {
  const std::lock_guard lock(machine.mutex);
  *attributes = {0, machine.shared_limits.try_emplace(kernel, kUsualSharedBytes).first->second};
  return cudaSuccess;
}

cudaError_t cudaFuncSetAttribute(const void* kernel, cudaFuncAttribute /*attribute*/, int value) {
  const std::lock_guard lock(machine.mutex);
  if (value > kMostSharedBytes) return Refuse("too much shared memory");
  machine.shared_limits[kernel] = value;
  return cudaSuccess;
}

// NOLINTEND(readability-identifier-naming)
