#pragma once

#include "lib/engine/backend/cpu/context.h"

// Matrix products of any size, in float32 or on bfloat16 dot products. A Tensor is a matrix with a row for
// each pixel. All operands and results are float32, and are converted on the way in.
namespace trainctl::cpu {

constexpr int kWidestPanel = 64;

/// Without AVX-512 a product walks down a strip of a panel that is one cache line wide. With rows of four
/// lines, that strip would fall in a quarter of the first-level cache's sets.
inline int panel_columns(const Context& context) { return context.matrix.lanes == 16 ? kWidestPanel : 48; }

inline Tensor matrix_at(const float* data, int rows, int columns, int stride) {
  return {const_cast<float*>(data), {rows, 1, 1, columns}, stride};
}
inline Tensor rows_of(const Tensor& matrix, int64_t first, int64_t count) {
  return matrix_at(matrix.row(first), static_cast<int>(count), matrix.shape.c, matrix.stride);
}

/// Right factors of one size, cut into panels of columns that a product reads from start to end.
class PackedMatrices {
 public:
  PackedMatrices(int count, int rows, int columns, bool bfloat16, ScratchPlan& scratch);

  /// Sets some rows of one panel. `first_row` is even.
  void fill(int matrix, int first_row, int first_column, const Tensor& from) const;
  /// These two use all threads.
  void load(int matrix, const Tensor& from) const;
  void load_transposed(int matrix, const Tensor& from) const;

  /// Whether all of them stay in the second-level cache.
  bool is_cached() const { return is_cached_; }
  /// With a row for each word.
  Tensor panel(int matrix, int first_column) const;

 private:
  const Context& context_;
  int rows_, columns_;
  bool bfloat16_;
  int words_;
  bool is_cached_;
  Pieces pieces_;
};

/// c = a b, on the calling thread.
class Multiplier {
 public:
  /// a has `depth` columns.
  Multiplier(int depth, bool bfloat16, ScratchPlan& scratch);

  /// c may be only some panels of the product, from `first_column` on.
  void multiply(int thread, const Tensor& a, const PackedMatrices& b, int matrix, const Tensor& c,
                Lookahead* ahead = nullptr, int first_column = 0) const;

 private:
  const Context& context_;
  Pieces words_;
};

/// c += a' b, on the calling thread.
class TransposedMultiplier {
 public:
  TransposedMultiplier(int a_columns, int b_columns, bool bfloat16, ScratchPlan& scratch);

  void multiply(int thread, const Tensor& a, const Tensor& b, bool accumulate, const Tensor& c,
                Lookahead* ahead) const;

 private:
  const Context& context_;
  bool bfloat16_;
  int block_rows_;
  Pieces a_panel_, b_panels_;
};

}  // namespace trainctl::cpu
