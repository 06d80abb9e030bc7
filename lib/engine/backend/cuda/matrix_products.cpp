#include "lib/engine/backend/cuda/matrix_products.h"

#include <cublas_v2.h>

#include "lib/base/core/error.h"
#include "lib/engine/backend/cuda/cuda_device.h"

namespace trainctl {
namespace cuda {
namespace {

void check_cublas(cublasStatus_t status, const char* what) {
  if (status != CUBLAS_STATUS_SUCCESS)
    fail("cuBLAS failed in {}: {}. See `trainctl doctor`", what, cublasGetStatusString(status));
}

/// What NVIDIA recommends. cuBLAS chooses its kernels by this size, so it must not depend on what is free.
size_t cublas_workspace_bytes(const Card& card) {
  return size_t{card.properties.major >= 9 ? 32U : 4U} << 20;
}

Matrices of_head(const View& view, const Memory& memory, int head, int heads, bool transposed = false) {
  return {memory.at<std::byte>(view.channels(view.shape.c / heads * head, view.shape.c / heads)), view.stride,
          int64_t{view.stride} * view.shape.w, transposed};
}

}  // namespace

MatrixProducts::MatrixProducts(const Stream& stream, bool allow_tf32)
    : stream_(stream),
      rounds_to_tf32_(allow_tf32 && stream.card().multiplies_bfloat16()),
      workspace_(stream.allocate(cublas_workspace_bytes(stream.card()))) {
  stream.card().make_current();  // A handle belongs to the GPU that is current when it is made.
  cublasHandle_t handle = nullptr;
  check_cublas(cublasCreate(&handle), "cublasCreate");
  handle_.reset(handle, cublasDestroy);
  // Partial sums stay in float32, even where the result is bfloat16.
  check_cublas(cublasSetMathMode(handle, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION),
               "cublasSetMathMode");
  // Setting the stream forgets the workspace, and without one cuBLAS would allocate within a graph.
  check_cublas(cublasSetStream(handle, stream.get()), "cublasSetStream");
  check_cublas(cublasSetWorkspace(handle, workspace_.get(), cublas_workspace_bytes(stream.card())),
               "cublasSetWorkspace");
}

Kernel MatrixProducts::prepare(const ProductBatch& batch) const {
  const cudaDataType type = batch.type == DType::bf16 ? CUDA_R_16BF : CUDA_R_32F;
  const cublasComputeType_t arithmetic =
      type == CUDA_R_32F && rounds_to_tf32_ ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
  Kernel call = [=, this] {
    stream_.card().make_current();
    const auto& [a, b, y, m, n, k, count, factor, kept, of_values] = batch;
    // cuBLAS is column-major, and so sees each matrix transposed. The transpose of y is that of b times that
    // of a.
    check_cublas(
        cublasGemmStridedBatchedEx(handle_.get(), b.transposed ? CUBLAS_OP_T : CUBLAS_OP_N,
                                   a.transposed ? CUBLAS_OP_T : CUBLAS_OP_N, n, m, k, &factor, b.data, type,
                                   b.leading, b.apart, a.data, type, a.leading, a.apart, &kept, y.data, type,
                                   y.leading, y.apart, count, arithmetic, CUBLAS_GEMM_DEFAULT),
        "cublasGemmStridedBatchedEx");
  };
  // cuBLAS loads a kernel at its first use, which should be neither in a capture nor beside NCCL.
  call();
  stream_.synchronize();
  return call;
}

// Heads and examples are two strides, and a call has one, so each head gets a call. cublasGemmBatchedEx would
// take them all, but it cannot see its pointers and takes them to be aligned, which a head of 197 columns is
// not.
Kernel MatrixProducts::prepare(const op::MatMul& op, const Memory& memory) const {
  const Shape& shape = op.y.shape;
  const auto count = static_cast<int>(rows_in(shape) / shape.w);
  const int depth = op.transposes_a ? op.a.shape.w : op.a.shape.c / op.heads;
  std::vector<Kernel> calls;
  calls.reserve(op.heads);
  for (int head = 0; head < op.heads; ++head) {
    calls.push_back(prepare({of_head(op.a, memory, head, op.heads, op.transposes_a),
                             of_head(op.b, memory, head, op.heads, op.transposes_b),
                             of_head(op.y, memory, head, op.heads), shape.w, shape.c / op.heads, depth, count,
                             op.factor, op.accumulate ? 1.0F : 0.0F, op.y.type}));
  }
  return in_sequence(std::move(calls));
}

}  // namespace cuda

std::string cublas_version() {
  const auto part = [](libraryPropertyType which) {
    int number = 0;
    cuda::check_cublas(cublasGetProperty(which, &number), "cublasGetProperty");
    return number;
  };
  return fmt::format("{}.{}.{}", part(MAJOR_VERSION), part(MINOR_VERSION), part(PATCH_LEVEL));
}

}  // namespace trainctl
