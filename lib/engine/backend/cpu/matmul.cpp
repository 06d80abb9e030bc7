#include "lib/engine/backend/cpu/prepare.h"
#include "lib/engine/backend/cpu/products.h"

// A thread takes one product at a time, or a band of its rows where threads outnumber products. It packs the
// right factor, and reads the left one where it lies. Products are always in float32.
namespace trainctl::cpu {
namespace {

class ManyProducts {
 public:
  ManyProducts(const op::MatMul& op, const Memory& memory, ScratchPlan& scratch)
      : context_(scratch.context()),
        op_(op),
        a_(memory.tensor(op.a)),
        b_(memory.tensor(op.b)),
        y_(memory.tensor(op.y)),
        depth_(op.transposes_a ? op.a.shape.w : op.a.shape.c / op.heads),
        columns_(op.y.shape.c / op.heads),
        count_(int64_t{op.y.shape.n} * op.y.shape.h * op.heads),
        bands_(std::min<int64_t>(ceil_div<int64_t>(scratch.threads, count_), ceil_div(op.y.shape.w, kRows))),
        packed_(scratch.threads, depth_, columns_, false, scratch) {
    scratch.tasks = count_ * bands_;
  }

  void operator()() const {
    context_.parallel_for(count_ * bands_, [&](int64_t task, int thread) {
      pack(matrix_of(b_, task / bands_), thread);
      multiply(task / bands_, task % bands_, thread);
    });
  }

 private:
  /// Of the left factor, the rows that stay in the cache while all panels pass.
  static constexpr int kRows = 48;

  Tensor matrix_of(const Tensor& tensor, int64_t product) const {
    const int width = tensor.shape.c / op_.heads;
    return rows_of(tensor, product / op_.heads * tensor.shape.w, tensor.shape.w)
        .channels(static_cast<int>(product % op_.heads) * width, width);
  }

  /// The panels take the op's factor.
  void pack(const Tensor& b, int thread) const {
    float factor = op_.factor;
    for (int column = 0; column < columns_; column += panel_columns(context_)) {
      const Tensor panel = packed_.panel(thread, column);
      if (op_.transposes_b) context_.matrix.transpose(rows_of(b, column, panel.shape.c), panel);
      if (op_.transposes_b && factor == 1) continue;
      const Tensor from = op_.transposes_b ? panel : b.channels(column, panel.shape.c);
      context_.combining.combine({depth_,
                                  panel.shape.c,
                                  {from.data, from.stride, 1},
                                  {&factor, 0, 0},
                                  {panel.data, panel.stride, 1},
                                  op::Combine::Kind::multiply,
                                  1,
                                  false});
    }
  }

  void multiply(int64_t product, int64_t band, int thread) const {
    const Tensor a = matrix_of(a_, product);
    const Tensor y = matrix_of(y_, product);
    const int64_t a_row = op_.transposes_a ? 1 : a.stride;
    const int64_t a_column = op_.transposes_a ? a.stride : 1;
    Lookahead ahead;
    if (product + 1 < count_) {
      for (const Tensor& operand : {b_, a_, y_}) ahead.add(matrix_of(operand, product + 1));
    }
    ahead.spread_over(context_.work_of(y.shape.n, columns_, depth_));
    const int64_t end = y.shape.n * (band + 1) / bands_;
    for (int64_t row = y.shape.n * band / bands_; row < end;) {
      // A few last rows alone could not keep the multipliers busy.
      const auto rows = static_cast<int>(end - row < kRows + kRows / 2 ? end - row : kRows);
      for (int column = 0; column < columns_; column += panel_columns(context_)) {
        const Tensor panel = packed_.panel(thread, column);
        context_.matrix.multiply({rows, panel.shape.c, depth_, a.data + row * a_row, a_row, a_column,
                                  panel.data, panel.stride, y.row(row) + column, y.stride, op_.accumulate,
                                  &ahead});
      }
      row += rows;
    }
  }

  const Context& context_;
  op::MatMul op_;
  Tensor a_, b_, y_;
  int depth_, columns_;
  int64_t count_, bands_;
  PackedMatrices packed_;
};

}  // namespace

Kernel prepare(const op::MatMul& op, const Memory& memory, ScratchPlan& scratch) {
  return ManyProducts(op, memory, scratch);
}

}  // namespace trainctl::cpu
