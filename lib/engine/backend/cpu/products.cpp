#include "lib/engine/backend/cpu/products.h"

#include <array>

namespace trainctl::cpu {
namespace {

/// Rows of the left factor that each panel of the right one passes over.
constexpr int kFewRows = 48, kManyRows = 192;
/// A right factor of more words comes from beyond the second-level cache, so it wants many rows to pay for
/// that.
constexpr int64_t kCachedWords = 64 << 10;
/// So that a part of a panel stays in that cache.
constexpr int kMostDepth = 512;
constexpr int kRowsATask = 32;

/// Returns the panel, with a row for each word.
Tensor pack(const Context& context, bool bfloat16, const Tensor& from, float* to) {
  const auto rows = static_cast<int>(from.shape.pixels());
  const Tensor panel = matrix_at(to, bfloat16 ? ceil_div(rows, 2) : rows, from.shape.c, from.shape.c);
  bfloat16 ? context.matrix.bfloat16.pair_rows(from, to)
           : context.rows.pointwise(from, nullptr, {}, Activation::identity, panel);
  return panel;
}

Tensor panel_of(const Context& context, const Tensor& matrix, int first_column) {
  return matrix.channels(first_column, std::min(panel_columns(context), matrix.shape.c - first_column));
}

/// The size of the fewest equal blocks of at most `most` rows.
int64_t even_block(int64_t rows, int64_t most, int64_t multiple) {
  return rows <= most ? rows : round_up(ceil_div(rows, ceil_div(rows, most)), multiple);
}

}  // namespace

PackedMatrices::PackedMatrices(int count, int rows, int columns, bool bfloat16, ScratchPlan& scratch)
    : context_(scratch.context()),
      rows_(rows),
      columns_(columns),
      bfloat16_(bfloat16),
      words_(bfloat16 ? ceil_div(rows, 2) : rows),
      is_cached_(int64_t{count} * words_ * columns <= 2 * kCachedWords),
      pieces_(scratch.take(count, int64_t{words_} * columns)) {}

Tensor PackedMatrices::panel(int matrix, int first_column) const {
  const int width = std::min(panel_columns(context_), columns_ - first_column);
  return matrix_at(pieces_[matrix] + int64_t{first_column} * words_, words_, width, width);
}

void PackedMatrices::fill(int matrix, int first_row, int first_column, const Tensor& from) const {
  pack(context_, bfloat16_, from, panel(matrix, first_column).row(bfloat16_ ? first_row / 2 : first_row));
}

void PackedMatrices::load(int matrix, const Tensor& from) const {
  context_.parallel_for(ceil_div(rows_, kRowsATask), [&](int64_t task, int) {
    const int row = static_cast<int>(task) * kRowsATask;
    const Tensor some = rows_of(from, row, std::min(kRowsATask, rows_ - row));
    for (int column = 0; column < columns_; column += panel_columns(context_))
      fill(matrix, row, column, panel_of(context_, some, column));
  });
}

void PackedMatrices::load_transposed(int matrix, const Tensor& from) const {
  const int blocks = ceil_div(rows_, kRowsATask);
  context_.parallel_for(
      int64_t{blocks} * ceil_div(columns_, panel_columns(context_)), [&](int64_t task, int) {
        const int row = static_cast<int>(task % blocks) * kRowsATask;
        const int column = static_cast<int>(task / blocks) * panel_columns(context_);
        std::array<float, size_t{kRowsATask} * kWidestPanel> room;
        const Tensor block = matrix_at(room.data(), std::min(kRowsATask, rows_ - row),
                                       std::min(panel_columns(context_), columns_ - column), kWidestPanel);
        context_.matrix.transpose(rows_of(from, column, block.shape.c).channels(row, block.shape.n), block);
        fill(matrix, row, column, block);
      });
}

Multiplier::Multiplier(int depth, bool bfloat16, ScratchPlan& scratch) : context_(scratch.context()) {
  if (bfloat16) words_ = scratch.per_thread(int64_t{kManyRows} * ceil_div(depth, 2));
}

void Multiplier::multiply(int thread, const Tensor& a, const PackedMatrices& b, int matrix, const Tensor& c,
                          Lookahead* ahead, int first_column) const {
  const auto kernel = words_ ? context_.matrix.bfloat16.multiply : context_.matrix.multiply;
  const int depth = words_ ? ceil_div(a.shape.c, 2) : a.shape.c;
  const int64_t rows = a.shape.pixels();
  const int64_t block = even_block(rows, b.is_cached() ? kFewRows : kManyRows, 24);
  for (int64_t row = 0; row < rows; row += block) {
    Tensor left = rows_of(a, row, std::min(block, rows - row));
    if (words_) {
      context_.matrix.bfloat16.pair_columns(left, words_[thread]);
      left = matrix_at(words_[thread], left.shape.n, depth, depth);
    }
    for (int column = 0; column < c.shape.c; column += panel_columns(context_)) {
      const Tensor right = b.panel(matrix, first_column + column);
      for (int k = 0, step = static_cast<int>(even_block(depth, kMostDepth, 1)); k < depth; k += step) {
        MatrixProduct product{
            left.shape.n, right.shape.c, std::min(step, depth - k), left.data + k, left.stride, 1,
            right.row(k), right.stride,  c.row(row) + column,       c.stride,      k > 0,       ahead};
        Lookahead next_part(ahead);  // Panels, and the matrices too, follow one another.
        if (!b.is_cached()) {
          next_part.add(rows_of(right, k + product.k, product.k));
          next_part.spread_over(context_.work_of(product.m, product.n, product.k));
          product.ahead = &next_part;
        }
        kernel(product);
      }
    }
  }
}

// Without packing, the rows of a wide matrix would all fall in the same few sets of the cache.
TransposedMultiplier::TransposedMultiplier(int a_columns, int b_columns, bool bfloat16, ScratchPlan& scratch)
    : context_(scratch.context()), bfloat16_(bfloat16), block_rows_(kFewRows) {
  if (!bfloat16 && std::min(a_columns, b_columns) <= kWidestPanel) return;
  constexpr int kWords = 128;
  block_rows_ = bfloat16 ? 2 * kWords : kWords;
  a_panel_ = scratch.per_thread(int64_t{kWords} * kWidestPanel);
  b_panels_ = scratch.per_thread(int64_t{kWords} * b_columns);
}

void TransposedMultiplier::multiply(int thread, const Tensor& a, const Tensor& b, bool accumulate,
                                    const Tensor& c, Lookahead* ahead) const {
  const auto kernel = bfloat16_ ? context_.matrix.bfloat16.multiply : context_.matrix.multiply;
  const int64_t rows = a.shape.pixels();
  const int64_t block = even_block(rows, block_rows_, 2);
  for (int64_t row = 0; row < rows; row += block, accumulate = true) {
    const auto count = static_cast<int>(std::min(block, rows - row));
    if (!a_panel_) {
      kernel({a.shape.c, b.shape.c, count, a.row(row), 1, a.stride, b.row(row), b.stride, c.data, c.stride,
              accumulate, ahead});
      continue;
    }
    const int words = bfloat16_ ? ceil_div(count, 2) : count;
    const auto right = [&](int column) { return b_panels_[thread] + int64_t{column} * words; };
    for (int column = 0; column < b.shape.c; column += panel_columns(context_))
      pack(context_, bfloat16_, panel_of(context_, rows_of(b, row, count), column), right(column));
    for (int top = 0; top < a.shape.c; top += panel_columns(context_)) {
      const Tensor left =
          pack(context_, bfloat16_, panel_of(context_, rows_of(a, row, count), top), a_panel_[thread]);
      for (int column = 0; column < b.shape.c; column += panel_columns(context_)) {
        const int width = panel_of(context_, b, column).shape.c;
        kernel({left.shape.c, width, words, left.data, 1, left.stride, right(column), width,
                c.row(top) + column, c.stride, accumulate, ahead});
      }
    }
  }
}

}  // namespace trainctl::cpu
