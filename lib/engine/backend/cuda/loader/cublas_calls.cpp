#include <cublas_v2.h>
#include <fmt/core.h>

#include "lib/engine/backend/cuda/loader/nvidia_library.h"

namespace {

// cuBLAS has CUDA's major version in its name. The functions below are the same in 12 and 13, so the other
// one's serves too, as on a host whose PyTorch is of another CUDA than this build.
const trainctl::cuda::NvidiaLibrary& cublas_library() {
  static const trainctl::cuda::NvidiaLibrary library(
      "cuBLAS",
      {fmt::format("libcublas.so.{}", CUBLAS_VER_MAJOR),
       CUBLAS_VER_MAJOR == 12 ? "libcublas.so.13" : "libcublas.so.12"},
      fmt::format("Only attention and Muon need it: install it, as with "
                  "`pip install {}`, or "
                  "put its folder on LD_LIBRARY_PATH",
                  CUBLAS_VER_MAJOR == 12 ? "nvidia-cublas-cu12" : "nvidia-cublas"));
  return library;
}

}  // namespace

#define IN_CUBLAS(NAME) TRAINCTL_FUNCTION_OF(cublas_library(), NAME)

cublasStatus_t cublasGetProperty(libraryPropertyType type, int* value) {
  return IN_CUBLAS(cublasGetProperty)(type, value);
}
const char* cublasGetStatusString(cublasStatus_t status) { return IN_CUBLAS(cublasGetStatusString)(status); }

cublasStatus_t cublasCreate_v2(cublasHandle_t* handle) { return IN_CUBLAS(cublasCreate_v2)(handle); }
cublasStatus_t cublasDestroy_v2(cublasHandle_t handle) { return IN_CUBLAS(cublasDestroy_v2)(handle); }

cublasStatus_t cublasSetStream_v2(cublasHandle_t handle, cudaStream_t stream) {
  return IN_CUBLAS(cublasSetStream_v2)(handle, stream);
}

cublasStatus_t cublasSetWorkspace_v2(cublasHandle_t handle, void* workspace, size_t bytes) {
  return IN_CUBLAS(cublasSetWorkspace_v2)(handle, workspace, bytes);
}

cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode) {
  return IN_CUBLAS(cublasSetMathMode)(handle, mode);
}

// The header overloads this name for C++, so its type has to be written out.
cublasStatus_t cublasGemmStridedBatchedEx(cublasHandle_t handle, cublasOperation_t transa,
                                          cublasOperation_t transb, int m, int n, int k, const void* alpha,
                                          const void* a, cudaDataType a_type, int lda, long long a_stride,
                                          const void* b, cudaDataType b_type, int ldb, long long b_stride,
                                          const void* beta, void* c, cudaDataType c_type, int ldc,
                                          long long c_stride, int count, cublasComputeType_t arithmetic,
                                          cublasGemmAlgo_t algorithm) {
  using Function = cublasStatus_t (*)(cublasHandle_t, cublasOperation_t, cublasOperation_t, int, int, int,
                                      const void*, const void*, cudaDataType, int, long long, const void*,
                                      cudaDataType, int, long long, const void*, void*, cudaDataType, int,
                                      long long, int, cublasComputeType_t, cublasGemmAlgo_t);
  static const auto function =
      reinterpret_cast<Function>(cublas_library().function("cublasGemmStridedBatchedEx"));
  return function(handle, transa, transb, m, n, k, alpha, a, a_type, lda, a_stride, b, b_type, ldb, b_stride,
                  beta, c, c_type, ldc, c_stride, count, arithmetic, algorithm);
}
