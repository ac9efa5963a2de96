#include "worker/compute/gemm.h"

#include <dnnl.h>
#include <omp.h>

#include <new>

namespace thaw {

void Multiply(int64_t rows, int64_t columns, int64_t depth, const float* left, const float* right,
              float* product) {
  const int threads = omp_get_max_threads();
  omp_set_num_threads(1);
  const dnnl_status_t status = dnnl_sgemm('N', 'N', rows, columns, depth, 1, left, depth, right,
                                          columns, 0, product, columns);
  omp_set_num_threads(threads);
  // With valid sizes, only the allocation of its packing buffers can fail.
  if (status != dnnl_success) throw std::bad_alloc();
}

}  // namespace thaw
