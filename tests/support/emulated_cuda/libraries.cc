// Plain twins of cuBLAS and cuFFT, written from their manuals: column-major matrices, factors
// rounded as tensor cores round them, and the same demands on arguments.

#include <fftw3.h>

#include <algorithm>
#include <vector>

#include "tests/support/emulated_cuda/cublas_v2.h"
#include "tests/support/emulated_cuda/cuda_fp16.h"
#include "tests/support/emulated_cuda/cufft.h"
#include "tests/support/emulated_cuda/emulator.h"

// NOLINTBEGIN(readability-identifier-naming): the names are NVIDIA's.

struct cublasContext {
  cudaStream_t stream = nullptr;
};

struct cufftPlan {
  std::vector<int> sizes;
  cufftType type;
  int batch;
  int64_t points;       // Of one array,
  int64_t frequencies;  // and of its spectrum.
  cudaStream_t stream = nullptr;
  void* workspace = nullptr;
};

namespace thaw::emulation {
namespace {

// A batch of matrices that are rows × columns once the operation is applied.
struct Operand {
  const void* values;
  cudaDataType type;
  cublasOperation_t operation;
  int rows, columns;
  int64_t pitch, stride;

  bool Valid(int batch) const {
    const int height = operation == CUBLAS_OP_N ? rows : columns;
    const int width = operation == CUBLAS_OP_N ? columns : rows;
    const int64_t extent = (batch - 1) * stride + (width - 1) * pitch + height;
    return pitch >= std::max(height, 1) &&
           (height == 0 || width == 0 || OnGpu(values, extent * (type == CUDA_R_16F ? 2 : 4)));
  }

  // Column-major.
  std::vector<float> Dense(int matrix, bool tf32) const {
    std::vector<float> dense(int64_t{rows} * columns);
    for (int64_t column = 0; column < columns; ++column) {
      for (int64_t row = 0; row < rows; ++row) {
        const int64_t at = matrix * stride +
                           (operation == CUBLAS_OP_N ? column * pitch + row : row * pitch + column);
        const float value = type == CUDA_R_16F
                                ? __half2float(static_cast<const __half*>(values)[at])
                                : static_cast<const float*>(values)[at];
        const bool round = tf32 && std::isfinite(value);
        dense[column * rows + row] =
            round ? __uint_as_float((__float_as_uint(value) + 0x1000) & ~0x1fffU) : value;
      }
    }
    return dense;
  }
};

void MultiplyAdd(float alpha, const std::vector<float>& a, const std::vector<float>& b, float beta,
                 int m, int n, int k, float* c, int64_t ldc) {
  std::vector<float> sums(m);
  for (int64_t column = 0; column < n; ++column) {
    std::ranges::fill(sums, 0.0F);
    for (int64_t inner = 0; inner < k; ++inner) {
      const float factor = b[column * k + inner];
#pragma omp simd
      for (int row = 0; row < m; ++row) sums[row] += a[inner * m + row] * factor;
    }
    float* out = c + column * ldc;
    for (int row = 0; row < m; ++row)
      out[row] = alpha * sums[row] + (beta == 0 ? 0 : beta * out[row]);
  }
}

// cuFFT's result is undefined unless, in the planes that hold both, k and −k are conjugates.
bool IsHermitian(const cufftPlan& plan, const float2* spectrum) {
  const int width = plan.sizes.back();
  const int height = plan.sizes.size() > 1 ? plan.sizes.end()[-2] : 1;
  const int64_t lines = plan.points / width;
  const int64_t depth = lines / height;
  double power = 0, excess = 0;
  for (int64_t i = 0; i < plan.frequencies; ++i) {
    power += std::pow(spectrum[i].x, 2) + std::pow(spectrum[i].y, 2);
  }
  for (const int x : {0, width % 2 == 0 ? width / 2 : 0}) {
    for (int64_t line = 0; line < lines; ++line) {
      const int64_t mate =
          (depth - line / height) % depth * height + (height - line % height) % height;
      const float2 a = spectrum[line * (width / 2 + 1) + x];
      const float2 b = spectrum[mate * (width / 2 + 1) + x];
      excess += std::pow(a.x - b.x, 2) + std::pow(a.y + b.y, 2);
    }
  }
  return !(excess > 1e-8 * power);
}

void Transform(const cufftPlan& plan, void* from, void* to, int direction) {
  const auto complex = [](void* values) { return static_cast<fftwf_complex*>(values); };
  const int rank = plan.sizes.size();
  const int* sizes = plan.sizes.data();
  fftwf_make_planner_thread_safe();
  fftwf_plan twin = nullptr;
  std::vector<int> undefined;
  if (plan.type == CUFFT_R2C) {
    twin = fftwf_plan_many_dft_r2c(rank, sizes, plan.batch, static_cast<float*>(from), nullptr, 1,
                                   plan.points, complex(to), nullptr, 1, plan.frequencies,
                                   FFTW_ESTIMATE);
  } else if (plan.type == CUFFT_C2R) {
    for (int item = 0; item < plan.batch; ++item) {
      if (!IsHermitian(plan, static_cast<float2*>(from) + item * plan.frequencies))
        undefined.push_back(item);
    }
    twin = fftwf_plan_many_dft_c2r(rank, sizes, plan.batch, complex(from), nullptr, 1,
                                   plan.frequencies, static_cast<float*>(to), nullptr, 1,
                                   plan.points, FFTW_ESTIMATE);
  } else {
    twin = fftwf_plan_many_dft(rank, sizes, plan.batch, complex(from), nullptr, 1, plan.points,
                               complex(to), nullptr, 1, plan.points, direction, FFTW_ESTIMATE);
  }
  fftwf_execute(twin);
  fftwf_destroy_plan(twin);
  if (plan.type == CUFFT_C2R)
    std::memset(from, 0xff, plan.batch * plan.frequencies * sizeof(float2));
  for (const int item : undefined) {
    std::fill_n(static_cast<float*>(to) + item * plan.points, plan.points, NAN);
  }
}

cufftResult Execute(const cufftPlan& plan, cufftType type, void* from, void* to, int direction) {
  const size_t real_bytes = plan.batch * plan.points * sizeof(float);
  const size_t complex_bytes = plan.batch * plan.frequencies * sizeof(float2);
  const auto usable = [](void* values, size_t bytes) {
    return reinterpret_cast<uintptr_t>(values) % sizeof(float2) == 0 && OnGpu(values, bytes);
  };
  const bool valid = type == plan.type && usable(plan.workspace, complex_bytes) &&
                     (type == CUFFT_C2C || from != to) &&
                     usable(from, type == CUFFT_R2C ? real_bytes : complex_bytes) &&
                     usable(to, type == CUFFT_C2R ? real_bytes : complex_bytes);
  return valid && Enqueue(plan.stream, [=] { Transform(plan, from, to, direction); }) == cudaSuccess
             ? CUFFT_SUCCESS
             : CUFFT_INVALID_VALUE;
}

}  // namespace
}  // namespace thaw::emulation

using namespace thaw::emulation;

cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  *handle = new cublasContext;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
  delete handle;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGemmStridedBatchedEx(
    cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b, int m, int n, int k,
    const void* alpha, const void* a, cudaDataType type_a, int lda, long long stride_a,
    const void* b, cudaDataType type_b, int ldb, long long stride_b, const void* beta, void* c,
    cudaDataType type_c, int ldc, long long stride_c, int batch, cublasComputeType_t compute,
    cublasGemmAlgo_t /*algorithm*/) {
  const Operand left{a, type_a, op_a, m, k, lda, stride_a};
  const Operand right{b, type_b, op_b, k, n, ldb, stride_b};
  const Operand result{c, type_c, CUBLAS_OP_N, m, n, ldc, stride_c};
  if (m < 0 || n < 0 || k < 0 || batch < 0 || (batch > 1 && stride_c == 0) || !left.Valid(batch) ||
      !right.Valid(batch) || !result.Valid(batch)) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  const bool tf32 = compute == CUBLAS_COMPUTE_32F_FAST_TF32;
  const float scale = *static_cast<const float*>(alpha);
  const float keep = *static_cast<const float*>(beta);
  const cudaError_t error = Enqueue(handle->stream, [=] {
    for (int matrix = 0; matrix < batch; ++matrix) {
      MultiplyAdd(scale, left.Dense(matrix, tf32), right.Dense(matrix, tf32), keep, m, n, k,
                  static_cast<float*>(c) + matrix * stride_c, ldc);
    }
  });
  return error == cudaSuccess ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_INVALID_VALUE;
}

cufftResult cufftCreate(cufftHandle* plan) {
  *plan = new cufftPlan;
  return CUFFT_SUCCESS;
}

cufftResult cufftDestroy(cufftHandle plan) {
  delete plan;
  return CUFFT_SUCCESS;
}

cufftResult cufftSetAutoAllocation(cufftHandle /*plan*/, int automatic) {
  return automatic == 0 ? CUFFT_SUCCESS : CUFFT_INVALID_VALUE;
}

cufftResult cufftMakePlanMany64(cufftHandle plan, int rank, long long* sizes, long long* in_layout,
                                long long /*in_stride*/, long long /*in_distance*/,
                                long long* out_layout, long long /*out_stride*/,
                                long long /*out_distance*/, cufftType type, long long batch,
                                size_t* workspace_bytes) {
  if (rank < 1 || rank > 3 || batch < 1 || *std::min_element(sizes, sizes + rank) < 1 ||
      in_layout != nullptr || out_layout != nullptr) {
    return CUFFT_INVALID_VALUE;
  }
  *plan = {{sizes, sizes + rank}, type, static_cast<int>(batch), 1};
  for (const int size : plan->sizes) plan->points *= size;
  const int width = plan->sizes.back();
  plan->frequencies = type == CUFFT_C2C ? plan->points : plan->points / width * (width / 2 + 1);
  *workspace_bytes = batch * plan->frequencies * sizeof(float2);
  return CUFFT_SUCCESS;
}

cufftResult cufftSetStream(cufftHandle plan, cudaStream_t stream) {
  plan->stream = stream;
  return CUFFT_SUCCESS;
}

cufftResult cufftSetWorkArea(cufftHandle plan, void* workspace) {
  plan->workspace = workspace;
  return CUFFT_SUCCESS;
}

cufftResult cufftExecR2C(cufftHandle plan, float* from, float2* to) {
  return Execute(*plan, CUFFT_R2C, from, to, CUFFT_FORWARD);
}

cufftResult cufftExecC2R(cufftHandle plan, float2* from, float* to) {
  return Execute(*plan, CUFFT_C2R, from, to, CUFFT_INVERSE);
}

cufftResult cufftExecC2C(cufftHandle plan, float2* from, float2* to, int direction) {
  return Execute(*plan, CUFFT_C2C, from, to, direction);
}

// NOLINTEND(readability-identifier-naming)
