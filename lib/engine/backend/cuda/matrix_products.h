#pragma once

#include "lib/engine/backend/cuda/runtime.h"

struct cublasContext;

namespace trainctl::cuda {

/// Row-major matrices at equal distances, both counted in elements.
struct Matrices {
  void* data;
  int leading;
  int64_t apart;
  bool transposed = false;
};

/// y = factor a b + kept y, for `count` matrices. a is m x k and b is k x n, after any transposition.
struct ProductBatch {
  Matrices a, b, y;
  int m, n, k, count;
  float factor = 1, kept = 0;
  DType type = DType::f32;
};

/// Runs a stream's matrix products through cuBLAS. Refuses if that does not load.
class MatrixProducts {
 public:
  MatrixProducts(const Stream& stream, bool allow_tf32);

  /// Both run the products once, so nothing else may be running on their memory.
  Kernel prepare(const ProductBatch& batch) const;
  Kernel prepare(const op::MatMul& op, const Memory& memory) const;

 private:
  const Stream& stream_;
  bool rounds_to_tf32_;
  Buffer workspace_;
  std::shared_ptr<cublasContext> handle_;
};

}  // namespace trainctl::cuda
