#pragma once

// An ordered queue of work for a GPU. It remembers its first failure and skips all that follows, so
// an operation reads as plain steps with one check at the end:
//
//   Stream stream(gpu);
//   const Buffer<float> pixels = stream.Upload(images);
//   stream.Launch(Scale, Cover(pixels.size()), pixels.data(), pixels.size(), factor);
//   stream.Download(pixels.data(), images);
//   return stream.Finish();

#include <cuda_runtime.h>

#include <cstdint>
#include <iterator>
#include <memory>
#include <type_traits>
#include <utility>

#include "absl/status/status.h"
#include "worker/compute/cuda/gpu.h"

struct __half;  // NOLINT(readability-identifier-naming): from <cuda_fp16.h>, which is heavy.

namespace thaw::cuda {

struct Parcel;

// Waits for all the GPU's work first, so a buffer may go out of scope while it is in use.
struct FreeOnGpu {
  void operator()(void* memory) const;
  int gpu_index = 0;
};

// An array on the GPU, aligned to 256 bytes. It may outlive its stream, and serve others once that
// has finished. Allocating and freeing are slow: keep them out of loops.
template <typename T>
class Buffer {
 public:
  Buffer() = default;
  T* data() const { return static_cast<T*>(memory_.get()); }
  int64_t size() const { return size_; }

 private:
  friend class Stream;
  std::unique_ptr<void, FreeOnGpu> memory_;
  int64_t size_ = 0;
};

struct Grid {
  dim3 blocks;              // Up to 2³¹ − 1 along x, and 65,535 along y and z.
  dim3 threads;             // Up to 1,024 in all.
  size_t shared_bytes = 0;  // For DynamicShared (kernel.h), up to Gpu::Limits::shared_bytes.
};

inline unsigned BlocksFor(int64_t count, int per_block) {
  return static_cast<unsigned>((count + per_block - 1) / per_block);
}

// At least `count` threads, numbered by ThreadIndex (kernel.h).
inline Grid Cover(int64_t count, int threads = 256) {
  return {dim3(BlocksFor(count, threads)), dim3(threads)};
}

// result (rows × columns) = scale · left (rows × depth) · right (depth × columns) + keep · result,
// with row-major matrices. Tensor cores are fastest when sizes and pitches are multiples of 8.
struct Product {
  int rows = 0;
  int columns = 0;
  int depth = 0;
  bool left_transposed = false;   // Stored as depth × rows.
  bool right_transposed = false;  // Stored as columns × depth.
  // Elements from one stored row to the next. 0 means dense.
  int left_pitch = 0;
  int right_pitch = 0;
  int result_pitch = 0;
  // Elements from one matrix of the batch to the next. 0 shares a factor among all.
  int batch = 1;
  int64_t left_step = 0;
  int64_t right_step = 0;
  int64_t result_step = 0;
  float scale = 1;
  float keep = 0;
  // Forbids rounding float32 factors to ten bits (TF32), and so the tensor cores.
  bool exact = false;
};

// `batch` dense arrays, x fastest. The half spectrum of a real one is ⌊width/2⌋ + 1 wide.
struct FftShape {
  int width = 1;
  int height = 1;
  int depth = 1;
  int64_t batch = 1;
};

// For one thread at a time.
class Stream {
 public:
  explicit Stream(const Gpu& gpu);
  Stream(const Stream&) = delete;
  ~Stream();

  const Gpu& gpu() const { return gpu_; }

  // The first failure so far. Lack of memory is kResourceExhausted.
  const absl::Status& status() const { return status_; }

  // Waits for the work and completes the downloads. More work may follow.
  absl::Status Finish();

  // Later work of this stream waits for what `other` has been given so far, and shares its failure.
  void WaitFor(Stream& other);

  // Memory. `host` is any contiguous range, such as a span or a vector, of a type with the same
  // layout as T: std::complex<float> for float2.

  // Not initialised.
  template <typename T>
  Buffer<T> Allocate(int64_t count) {
    Buffer<T> buffer;
    buffer.memory_ = AllocateBytes(count * sizeof(T));
    buffer.size_ = count;
    return buffer;
  }
  template <typename T>
  Buffer<T> Zeros(int64_t count) {
    Buffer<T> buffer = Allocate<T>(count);
    Zero(buffer.data(), count);
    return buffer;
  }
  template <typename T>
  void Zero(T* to, int64_t count) {
    ZeroBytes(to, count * sizeof(T));
  }
  template <typename T>
  void Copy(const T* from, int64_t count, T* to) {
    CopyBytes(from, count * sizeof(T), to);
  }

  // Through pinned memory. `host` may change as soon as this returns.
  template <typename Range, typename T>
  void Upload(const Range& host, T* to) {
    UploadBytes(std::data(host), BytesOf<T>(host), to);
  }
  // Into a new buffer: Upload(floats), or UploadAs<float2>(complex_numbers).
  template <typename T, typename Range>
  Buffer<T> UploadAs(const Range& host) {
    Buffer<T> buffer = Allocate<T>(std::size(host));
    Upload(host, buffer.data());
    return buffer;
  }
  template <typename Range>
  auto Upload(const Range& host) {
    return UploadAs<std::remove_cvref_t<decltype(*std::data(host))>>(host);
  }

  // Fills `host`, at the latest in Finish. Its memory must last until then.
  template <typename T, typename Range>
  void Download(const T* from, Range&& host) {
    DownloadBytes(from, BytesOf<T>(host), std::data(host));
  }

  // Work.

  // An empty grid does nothing.
  template <typename... Parameters>
  void Launch(void (*kernel)(Parameters...), const Grid& grid,
              std::type_identity_t<Parameters>... arguments) {
    static_assert((sizeof(Parameters) + ... + 0) <= 4096, "pass a large table in a Buffer");
    static_assert((std::is_trivially_copyable_v<Parameters> && ...));
    cudaLaunchConfig_t launch = {};
    if (!PrepareLaunch(reinterpret_cast<const void*>(kernel), grid, launch)) return;
    Check(cudaLaunchKernelEx(&launch, kernel, arguments...), "launching a kernel");
  }

  // Sums are in float32.
  void Multiply(const Product& product, const float* left, const float* right, float* result);
  void Multiply(const Product& product, const __half* left, const __half* right, float* result);

  // Unnormalised, about element 0, with kernel exp(−2πi k·r) going forward. Real arrays start at a
  // multiple of 8 bytes and do not overlap their spectra. The first use of a shape allocates.
  void Fft(const FftShape& shape, const float* from, float2* to);
  // Destroys `from`. Where a half spectrum holds both k and −k, they must be conjugates.
  void InverseFft(const FftShape& shape, float2* from, float* to);
  // Of complex arrays, in place.
  void Fft(const FftShape& shape, float2* values);
  void InverseFft(const FftShape& shape, float2* values);

 private:
  template <typename T, typename Range>
  static size_t BytesOf(const Range& host) {
    static_assert(sizeof(*std::data(host)) == sizeof(T) && std::is_trivially_copyable_v<T>);
    return std::size(host) * sizeof(T);
  }

  // These three are true if nothing has failed. Ready also makes this the thread's current GPU.
  bool Ready();
  bool Check(cudaError_t error, const char* doing);
  bool CheckLibrary(const char* library, int code, bool out_of_memory);

  std::unique_ptr<void, FreeOnGpu> AllocateBytes(size_t bytes);
  void ZeroBytes(void* to, size_t bytes);
  void CopyBytes(const void* from, size_t bytes, void* to);
  void UploadBytes(const void* from, size_t bytes, void* to);
  void DownloadBytes(const void* from, size_t bytes, void* to);
  Parcel* NextParcel();
  void Deliver(Parcel& parcel);
  bool PrepareLaunch(const void* kernel, const Grid& grid, cudaLaunchConfig_t& launch);
  void MultiplyAny(const Product& product, bool half, const void* left, const void* right,
                   float* result);
  void Transform(const FftShape& shape, int type, int direction, void* from, void* to);

  const Gpu& gpu_;
  absl::Status status_;
  std::unique_ptr<StreamResources> resources_;
  Buffer<char> fft_workspace_;
};

// Uploads batch after batch on a stream of its own, each while `work` computes on the one before.
template <typename T>
class Feed {
 public:
  Feed(Stream& work, int64_t capacity)
      : work_(work),
        copy_(work.gpu()),
        buffers_{work.Allocate<T>(capacity), work.Allocate<T>(capacity)} {}

  // The batch's place on the GPU, for the work that is queued before the next call.
  template <typename Range>
  T* Next(const Range& host) {
    T* place = buffers_[turn_ ^= 1].data();
    if (work_.status().ok()) copy_.Upload(host, place);
    copy_.WaitFor(work_);  // The next upload overwrites what the work queued so far reads.
    work_.WaitFor(copy_);
    return place;
  }

 private:
  Stream& work_;
  Stream copy_;
  Buffer<T> buffers_[2];
  int turn_ = 0;
};

}  // namespace thaw::cuda
