// Each CUDA thread of a block is a fiber. A warp runs until all its lanes wait at a barrier of the
// block, and only then the next, so a missing barrier usually gives a wrong result as well as a
// report. This file is never instrumented: it tells whichever sanitizer the program has about the
// fibers, and about the order that barriers impose.

#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <vector>

#include "tests/support/emulated_cuda/emulator.h"
#include "tests/support/emulated_cuda/sanitizers.h"

uint3 threadIdx, blockIdx;  // NOLINT(readability-identifier-naming)
dim3 blockDim, gridDim;     // NOLINT(readability-identifier-naming)

namespace thaw::emulation {
namespace {

constexpr size_t kStackBytes = 256 << 10;

enum class State { kReady, kInWarp, kInBlock, kDone };

struct Fiber {
  void* registers[5];
  const void* stack = nullptr;
  size_t stack_bytes = 0;
  void* tsan_fiber = nullptr;
  bool started = false;
};

struct Thread {
  Fiber* fiber = nullptr;
  State state = State::kDone;
  uint3 index;
  unsigned mask;  // These three are its part in an exchange.
  uint64_t bits;
  int source;
  Exchanged received;
};

// ThreadSanitizer orders threads that release and then acquire one address. A barrier alternates
// between two, or a thread that leaves it late would learn what others did after it.
struct Barrier {
  std::array<uint64_t, 2> addresses;
  int turn = 0;
};

Fiber scheduler;
std::array<Fiber, 1024> fibers;
std::array<Thread, 1024> threads;
std::array<Barrier, 32> warp_barriers;
Barrier block_barrier;
uint64_t block_start, block_end;
int current, thread_count, votes, last_votes;
bool met_barrier;
const std::function<void()>* body;
char* dynamic_shared;

void Release(void* address) {
  if (__tsan_release != nullptr) __tsan_release(address);
}

void Acquire(void* address) {
  if (__tsan_acquire != nullptr) __tsan_acquire(address);
}

void Arrive(void* fake_stack, bool from_scheduler) {
  if (__sanitizer_finish_switch_fiber == nullptr) return;
  __sanitizer_finish_switch_fiber(fake_stack, from_scheduler ? &scheduler.stack : nullptr,
                                  from_scheduler ? &scheduler.stack_bytes : nullptr);
}

void FiberMain();

// swapcontext would make a system call at every switch.
[[gnu::noinline]] void Resume(Fiber& fiber) {
  if (fiber.started) __builtin_longjmp(fiber.registers, 1);
  fiber.started = true;
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {.ss_sp = const_cast<void*>(fiber.stack), .ss_size = fiber.stack_bytes};
  context.uc_link = nullptr;
  makecontext(&context, FiberMain, 0);
  setcontext(&context);
}

[[gnu::noinline]] void Switch(Fiber& from, Fiber& to) {
  void* fake_stack = nullptr;
  if (__sanitizer_start_switch_fiber != nullptr) {
    __sanitizer_start_switch_fiber(&fake_stack, to.stack, to.stack_bytes);
  }
  if (__tsan_switch_to_fiber != nullptr) {
    __tsan_switch_to_fiber(to.tsan_fiber, __tsan_switch_to_fiber_no_sync);
  }
  if (__builtin_setjmp(from.registers) == 0) Resume(to);
  Arrive(fake_stack, &from != &scheduler);
}

void Wait(State state) {
  threads[current].state = state;
  Switch(*threads[current].fiber, scheduler);
}

void WaitInOrder(State state, Barrier& barrier) {
  void* address = &barrier.addresses[barrier.turn];
  met_barrier = true;
  Release(address);
  Wait(state);
  Acquire(address);
}

void FiberMain() {
  Arrive(nullptr, true);
  while (true) {
    Acquire(&block_start);
    (*body)();
    Release(&block_end);
    Wait(State::kDone);
  }
}

void Prepare(unsigned thread) {
  threads[thread].index = {thread % blockDim.x, thread / blockDim.x % blockDim.y,
                           thread / (blockDim.x * blockDim.y)};
  Fiber& fiber = fibers[thread];
  if (fiber.stack != nullptr) return;
  void* stack =
      mmap(nullptr, kStackBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (stack == MAP_FAILED || mprotect(stack, 4096, PROT_NONE) != 0) std::abort();
  fiber.stack = stack;
  fiber.stack_bytes = kStackBytes - thread % 61 * 192;  // Spreads their tops over the cache's sets.
  if (__tsan_create_fiber != nullptr) fiber.tsan_fiber = __tsan_create_fiber(0);
}

// Completes each exchange at which all its lanes have arrived. False if there is none.
bool CompleteExchanges(Thread* lanes, int count) {
  bool any = false;
  for (int first = 0; first < count; ++first) {
    if (lanes[first].state != State::kInWarp) continue;
    const unsigned mask = lanes[first].mask;
    unsigned present = 0, gone = count == warpSize ? 0 : ~0U << count, ballot = 0;
    for (int lane = 0; lane < count; ++lane) {
      if (lanes[lane].state == State::kDone) gone |= 1U << lane;
      if (lanes[lane].state != State::kInWarp || lanes[lane].mask != mask) continue;
      present |= 1U << lane;
      if (lanes[lane].bits != 0) ballot |= 1U << lane;
    }
    if (present != (mask & ~gone)) continue;
    for (int lane = 0; lane < count; ++lane) {
      if ((present >> lane & 1) == 0) continue;
      const int source = lanes[lane].source;
      // What an absent lane gives is undefined. Here it is NaN.
      lanes[lane].received = {(present >> source & 1) != 0 ? lanes[source].bits : ~0ULL, ballot};
      lanes[lane].state = State::kReady;
    }
    any = true;
  }
  return any;
}

void RunWarp(int warp) {
  const int first = warp * warpSize;
  const int count = std::min(warpSize, thread_count - first);
  do {
    warp_barriers[warp].turn ^= 1;
    for (current = first; current < first + count; ++current) {
      if (threads[current].state != State::kReady) continue;
      threadIdx = threads[current].index;
      Switch(scheduler, *threads[current].fiber);
    }
  } while (CompleteExchanges(&threads[first], count));
}

// ThreadSanitizer sees no race within a fiber, so each block deals them out differently.
bool RunBlock(int64_t number) {
  for (int thread = 0; thread < thread_count; ++thread) {
    threads[thread].fiber = &fibers[(thread + number) % thread_count];
    threads[thread].state = State::kReady;
  }
  met_barrier = false;
  Release(&block_start);
  for (bool waiting = true; waiting;) {
    block_barrier.turn ^= 1;
    votes = 0;
    for (int warp = 0; warp * warpSize < thread_count; ++warp) RunWarp(warp);
    last_votes = votes;
    waiting = false;
    for (int thread = 0; thread < thread_count; ++thread) {
      if (threads[thread].state == State::kInWarp) return false;
      if (threads[thread].state == State::kDone) continue;
      threads[thread].state = State::kReady;
      waiting = true;
    }
  }
  return true;
}

}  // namespace

char* DynamicShared() { return dynamic_shared; }

int Lane() { return current % warpSize; }

int BlockBarrier(bool vote) {
  votes += vote;
  WaitInOrder(State::kInBlock, block_barrier);
  return last_votes;
}

void WarpBarrier(unsigned mask) {
  threads[current].mask = mask;
  threads[current].source = 0;
  WaitInOrder(State::kInWarp, warp_barriers[current / warpSize]);
}

// As in CUDA, this orders no access to memory.
Exchanged Exchange(unsigned mask, uint64_t bits, int source) {
  Thread& thread = threads[current];
  thread.mask = mask;
  thread.bits = bits;
  thread.source = source;
  Wait(State::kInWarp);
  return thread.received;
}

bool RunGrid(const cudaLaunchConfig_t& launch, const std::function<void()>& thread) {
  gridDim = launch.gridDim;
  blockDim = launch.blockDim;
  thread_count = blockDim.x * blockDim.y * blockDim.z;
  body = &thread;
  scheduler.started = true;
  if (__tsan_get_current_fiber != nullptr) scheduler.tsan_fiber = __tsan_get_current_fiber();
  for (int index = 0; index < thread_count; ++index) Prepare(index);
  std::vector<char> shared(launch.dynamicSmemBytes);
  dynamic_shared = shared.data();
  const int64_t plane = int64_t{gridDim.x} * gridDim.y;
  bool alive = true;
  // Backwards, since CUDA promises no order.
  for (int64_t block = plane * gridDim.z - 1; alive && block >= 0; --block) {
    blockIdx = make_uint3(block % gridDim.x, block % plane / gridDim.x, block / plane);
    std::ranges::fill(shared, '\xff');
    alive = RunBlock(block);
    // Blocks reuse one shared memory, so those that may have used it must count as ordered.
    if (met_barrier || !shared.empty()) Acquire(&block_end);
  }
  Acquire(&block_end);
  // Those that a deadlock left in the kernel start afresh.
  for (int index = 0; !alive && index < thread_count; ++index) fibers[index].started = false;
  return alive;
}

}  // namespace thaw::emulation
