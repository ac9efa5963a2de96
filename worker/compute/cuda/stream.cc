#include "worker/compute/cuda/stream.h"

#include <algorithm>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "worker/compute/cuda/stream_resources.h"

namespace thaw::cuda {
namespace {

constexpr size_t kMostFftPlans = 32;

absl::Status Failure(const Gpu& gpu, bool out_of_memory, const std::string& what) {
  return {out_of_memory ? absl::StatusCode::kResourceExhausted : absl::StatusCode::kInternal,
          absl::StrCat(gpu.name(), ": ", what)};
}

}  // namespace

void FreeOnGpu::operator()(void* memory) const {
  // A fault in the work stays with the GPU, so its stream will still report it.
  int current = gpu_index;
  cudaGetDevice(&current);
  cudaSetDevice(gpu_index);
  cudaDeviceSynchronize();
  cudaFree(memory);
  cudaSetDevice(current);
}

Stream::Stream(const Gpu& gpu) : gpu_(gpu), resources_(gpu.Borrow()) {
  if (!Ready()) return;
  if (resources_->stream == nullptr) {
    Check(cudaStreamCreateWithFlags(&resources_->stream, cudaStreamNonBlocking), "making a stream");
  }
  if (resources_->marker == nullptr) {
    Check(cudaEventCreateWithFlags(&resources_->marker, cudaEventDisableTiming), "making an event");
  }
}

Stream::~Stream() {
  if (resources_->stream != nullptr) cudaStreamSynchronize(resources_->stream);
  for (Parcel& parcel : resources_->parcels) parcel.in_flight = false;
  resources_->next_parcel = 0;
  gpu_.GiveBack(std::move(resources_));
}

bool Stream::Ready() { return status_.ok() && Check(cudaSetDevice(gpu_.index()), "starting"); }

bool Stream::Check(cudaError_t error, const char* doing) {
  if (error == cudaSuccess) return status_.ok();
  cudaGetLastError();  // Otherwise a library might take this error for its own.
  status_.Update(Failure(gpu_, error == cudaErrorMemoryAllocation,
                         absl::StrCat(cudaGetErrorString(error), ", while ", doing)));
  return false;
}

bool Stream::CheckLibrary(const char* library, int code, bool out_of_memory) {
  if (code == 0) return status_.ok();
  cudaGetLastError();
  status_.Update(Failure(gpu_, out_of_memory,
                         out_of_memory ? absl::StrCat("out of memory in ", library)
                                       : absl::StrCat(library, " failed with status ", code)));
  return false;
}

absl::Status Stream::Finish() {
  if (Ready()) Check(cudaStreamSynchronize(resources_->stream), "computing");
  // Oldest first, in case downloads overlap.
  for (size_t age = 0; age < resources_->parcels.size(); ++age) {
    Deliver(resources_->parcels[(resources_->next_parcel + age) % resources_->parcels.size()]);
  }
  resources_->next_parcel = 0;  // So that small transfers pin few parcels.
  return status_;
}

void Stream::WaitFor(Stream& other) {
  status_.Update(other.status_);
  if (Ready() && Check(cudaEventRecord(other.resources_->marker, other.resources_->stream),
                       "recording an event")) {
    Check(cudaStreamWaitEvent(resources_->stream, other.resources_->marker, 0), "joining streams");
  }
}

std::unique_ptr<void, FreeOnGpu> Stream::AllocateBytes(size_t bytes) {
  void* memory = nullptr;
  if (!Ready() || bytes == 0 ||
      !Check(cudaMalloc(&memory, bytes), absl::StrCat("allocating ", bytes, " bytes").c_str())) {
    return nullptr;
  }
  return {memory, FreeOnGpu{gpu_.index()}};
}

void Stream::ZeroBytes(void* to, size_t bytes) {
  if (!Ready() || bytes == 0) return;
  Check(cudaMemsetAsync(to, 0, bytes, resources_->stream), "clearing memory");
}

void Stream::CopyBytes(const void* from, size_t bytes, void* to) {
  if (!Ready() || bytes == 0) return;
  Check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, resources_->stream), "copying");
}

void Stream::Deliver(Parcel& parcel) {
  if (!status_.ok() || !std::exchange(parcel.in_flight, false)) return;
  if (Check(cudaEventSynchronize(parcel.arrived), "computing") && parcel.destination != nullptr) {
    std::memcpy(parcel.destination, parcel.pinned, parcel.bytes);
  }
}

Parcel* Stream::NextParcel() {
  if (!Ready()) return nullptr;
  Parcel& parcel = resources_->parcels[resources_->next_parcel++ % resources_->parcels.size()];
  if (parcel.pinned == nullptr) Check(cudaMallocHost(&parcel.pinned, Parcel::kBytes), "pinning");
  if (parcel.arrived == nullptr) {
    Check(cudaEventCreateWithFlags(&parcel.arrived, cudaEventDisableTiming), "making an event");
  }
  Deliver(parcel);
  return status_.ok() ? &parcel : nullptr;
}

void Stream::UploadBytes(const void* from, size_t bytes, void* to) {
  for (size_t done = 0; done < bytes; done += Parcel::kBytes) {
    Parcel* parcel = NextParcel();
    if (parcel == nullptr) return;
    parcel->bytes = std::min(Parcel::kBytes, bytes - done);
    parcel->destination = nullptr;
    std::memcpy(parcel->pinned, static_cast<const char*>(from) + done, parcel->bytes);
    Check(cudaMemcpyAsync(static_cast<char*>(to) + done, parcel->pinned, parcel->bytes,
                          cudaMemcpyHostToDevice, resources_->stream),
          "uploading");
    parcel->in_flight = Check(cudaEventRecord(parcel->arrived, resources_->stream), "uploading");
  }
}

void Stream::DownloadBytes(const void* from, size_t bytes, void* to) {
  for (size_t done = 0; done < bytes; done += Parcel::kBytes) {
    Parcel* parcel = NextParcel();
    if (parcel == nullptr) return;
    parcel->bytes = std::min(Parcel::kBytes, bytes - done);
    parcel->destination = static_cast<char*>(to) + done;
    Check(cudaMemcpyAsync(parcel->pinned, static_cast<const char*>(from) + done, parcel->bytes,
                          cudaMemcpyDeviceToHost, resources_->stream),
          "downloading");
    parcel->in_flight = Check(cudaEventRecord(parcel->arrived, resources_->stream), "downloading");
  }
}

bool Stream::PrepareLaunch(const void* kernel, const Grid& grid, cudaLaunchConfig_t& launch) {
  if (!Ready() || grid.blocks.x == 0 || grid.blocks.y == 0 || grid.blocks.z == 0) return false;
  launch.gridDim = grid.blocks;
  launch.blockDim = grid.threads;
  launch.dynamicSmemBytes = grid.shared_bytes;
  launch.stream = resources_->stream;
  if (grid.shared_bytes == 0) return true;
  // A kernel gets more than 48 KB only on request.
  cudaFuncAttributes attributes;
  if (!Check(cudaFuncGetAttributes(&attributes, kernel), "loading a kernel")) return false;
  if (grid.shared_bytes <= attributes.maxDynamicSharedSizeBytes) return true;
  return Check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                    gpu_.limits().shared_bytes - attributes.sharedSizeBytes),
               "reserving shared memory");
}

void Stream::Multiply(const Product& product, const float* left, const float* right,
                      float* result) {
  MultiplyAny(product, false, left, right, result);
}

void Stream::Multiply(const Product& product, const __half* left, const __half* right,
                      float* result) {
  MultiplyAny(product, true, left, right, result);
}

void Stream::MultiplyAny(const Product& product, bool half, const void* left, const void* right,
                         float* result) {
  if (!Ready() || product.rows == 0 || product.columns == 0 || product.batch == 0) return;
  const auto check = [this](cublasStatus_t code) {
    return CheckLibrary("cuBLAS", code, code == CUBLAS_STATUS_ALLOC_FAILED);
  };
  if (resources_->blas == nullptr) {
    cublasHandle_t blas = nullptr;
    if (!check(cublasCreate(&blas))) return;
    if (!check(cublasSetStream(blas, resources_->stream))) {
      cublasDestroy(blas);
      return;
    }
    resources_->blas = blas;
  }
  const auto pitch = [](int given, int dense) { return given != 0 ? given : std::max(dense, 1); };
  const auto operation = [](bool transposed) { return transposed ? CUBLAS_OP_T : CUBLAS_OP_N; };
  const cudaDataType type = half ? CUDA_R_16F : CUDA_R_32F;
  const bool tf32 = !half && !product.exact && gpu_.limits().has_tf32;
  // cuBLAS is column-major, so it sees each matrix transposed: resultᵀ = rightᵀ · leftᵀ.
  check(cublasGemmStridedBatchedEx(
      resources_->blas, operation(product.right_transposed), operation(product.left_transposed),
      product.columns, product.rows, product.depth, &product.scale, right, type,
      pitch(product.right_pitch, product.right_transposed ? product.depth : product.columns),
      product.right_step, left, type,
      pitch(product.left_pitch, product.left_transposed ? product.rows : product.depth),
      product.left_step, &product.keep, result, CUDA_R_32F,
      pitch(product.result_pitch, product.columns), product.result_step, product.batch,
      tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT));
}

void Stream::Fft(const FftShape& shape, const float* from, float2* to) {
  // cuFFT keeps the input of an out-of-place real-to-complex transform.
  Transform(shape, CUFFT_R2C, CUFFT_FORWARD, const_cast<float*>(from), to);
}

void Stream::InverseFft(const FftShape& shape, float2* from, float* to) {
  Transform(shape, CUFFT_C2R, CUFFT_INVERSE, from, to);
}

void Stream::Fft(const FftShape& shape, float2* values) {
  Transform(shape, CUFFT_C2C, CUFFT_FORWARD, values, values);
}

void Stream::InverseFft(const FftShape& shape, float2* values) {
  Transform(shape, CUFFT_C2C, CUFFT_INVERSE, values, values);
}

void Stream::Transform(const FftShape& shape, int type, int direction, void* from, void* to) {
  if (!Ready() || shape.batch == 0) return;
  const auto check = [this](cufftResult code) {
    return CheckLibrary("cuFFT", code, code == CUFFT_ALLOC_FAILED);
  };
  const std::array<int64_t, 5> key{shape.width, shape.height, shape.depth, shape.batch, type};
  if (!resources_->plans.contains(key)) {
    if (resources_->plans.size() == kMostFftPlans) {
      if (!Check(cudaStreamSynchronize(resources_->stream), "computing")) return;
      resources_->DestroyPlans();
    }
    FftPlan plan;
    if (!check(cufftCreate(&plan.handle))) return;
    long long sizes[] = {shape.depth, shape.height, shape.width};
    const int rank = shape.depth > 1 ? 3 : shape.height > 1 ? 2 : 1;
    // The workspace is ours, so that a kept plan holds little memory. Null layouts mean dense.
    if (!check(cufftSetAutoAllocation(plan.handle, 0)) ||
        !check(cufftMakePlanMany64(plan.handle, rank, sizes + 3 - rank, nullptr, 1, 0, nullptr, 1,
                                   0, static_cast<cufftType>(type), shape.batch,
                                   &plan.workspace_bytes)) ||
        !check(cufftSetStream(plan.handle, resources_->stream))) {
      cufftDestroy(plan.handle);
      return;
    }
    resources_->plans[key] = plan;
  }
  const FftPlan& plan = resources_->plans[key];
  const int64_t workspace_bytes = std::max<int64_t>(plan.workspace_bytes, 1);
  if (fft_workspace_.size() < workspace_bytes) {
    fft_workspace_ = {};
    fft_workspace_ = Allocate<char>(workspace_bytes);
  }
  if (!status_.ok() || !check(cufftSetWorkArea(plan.handle, fft_workspace_.data()))) return;
  if (type == CUFFT_R2C) {
    check(cufftExecR2C(plan.handle, static_cast<float*>(from), static_cast<float2*>(to)));
  } else if (type == CUFFT_C2R) {
    check(cufftExecC2R(plan.handle, static_cast<float2*>(from), static_cast<float*>(to)));
  } else {
    check(
        cufftExecC2C(plan.handle, static_cast<float2*>(from), static_cast<float2*>(to), direction));
  }
}

}  // namespace thaw::cuda
