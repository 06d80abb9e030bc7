#pragma once

#include <memory>

#include "lib/engine/backend/cpu/chunks.h"
#include "lib/engine/backend/cpu/products.h"

// An engine does the arithmetic of a convolution on one chunk of examples, on the calling thread.
namespace trainctl::cpu {

enum class Flow { forward, backward };

/// x and y are the shapes of a chunk.
struct ConvProblem {
  Shape x, y;
  Window window;
  bool bfloat16 = false;  ///< The engine converts its operands, and multiplies those.
  int filter_stride = 0;  ///< From one tap to the next.
  bool is_depthwise = false;

  Shape filters() const { return {y.c, window.h, window.w, is_depthwise ? 1 : x.c}; }
  /// The products of one direction, as a Lookahead counts them.
  int64_t work(const Context& context) const {
    return context.work_of(y.pixels(), y.c, ceil_div<int64_t>(filters().elements() / y.c, bfloat16 ? 2 : 1));
  }
  int inputs(Flow flow) const { return flow == Flow::forward ? x.c : y.c; }
  int outputs(Flow flow) const { return flow == Flow::forward ? y.c : x.c; }
};

/// A chunk of an input. A band of an image comes with the rows above and below it.
struct Patch : Tensor {
  int rows_above = 0;
  Lookahead* ahead = nullptr;
};

/// From x to y, or from dy to dx.
class ActivationEngine {
 public:
  virtual ~ActivationEngine() = default;
  /// Once a launch, before the chunks. Only backward may get a slice of the filters' channels.
  virtual void load_filters(const Tensor& filters) = 0;
  virtual void run(int thread, const Patch& in, const Tensor& out) = 0;
};

class FilterGradientEngine {
 public:
  virtual ~FilterGradientEngine() = default;
  /// Adds a chunk to the thread's own total, which its `first` chunk starts.
  virtual void add(int thread, bool first, const Patch& x, const Tensor& dy) = 0;
  /// Adds up the totals of the first `threads` threads, in order.
  virtual void finish(int threads, const Tensor& dfilters) = 0;
};

/// Both gradients.
class BackwardEngine {
 public:
  virtual ~BackwardEngine() = default;
  /// Once a launch, before the chunks, if there is a dx.
  virtual void load_filters(const Tensor& filters) = 0;
  /// Adds a chunk to the thread's own total, which its `first` chunk starts. An empty dx still has its shape.
  virtual void run(int thread, bool first, const Patch& dy, const Patch& x, const Tensor& dx) = 0;
  /// Adds up the totals of the first `threads` threads, in order.
  virtual void finish(int threads, const Tensor& dfilters) = 0;
};

/// For a method whose two gradients share no work. `input` is null where there is no dx.
std::unique_ptr<BackwardEngine> one_after_the_other(std::unique_ptr<FilterGradientEngine> filters,
                                                    std::unique_ptr<ActivationEngine> input);

/// One way to convolve.
struct ConvMethod {
  OpMethod description;
  bool takes_strides;
  Chunks::Cut finest_cut;
  std::unique_ptr<ActivationEngine> (*forward)(const ConvProblem&, ScratchPlan&);
  std::unique_ptr<BackwardEngine> (*backward)(const ConvProblem&, bool has_dx, ScratchPlan&);
};

template <class Activations, class FilterGradient>
ConvMethod method_of(OpMethod description, bool takes_strides, Chunks::Cut finest_cut) {
  return {std::move(description), takes_strides, finest_cut,
          [](const ConvProblem& problem, ScratchPlan& scratch) -> std::unique_ptr<ActivationEngine> {
            return std::make_unique<Activations>(problem, Flow::forward, scratch);
          },
          [](const ConvProblem& problem, bool has_dx, ScratchPlan& scratch) {
            return one_after_the_other(
                std::make_unique<FilterGradient>(problem, scratch),
                has_dx ? std::make_unique<Activations>(problem, Flow::backward, scratch) : nullptr);
          }};
}

/// For a method that takes both gradients in one engine, by rows of x.
template <class Forward, class Backward>
ConvMethod joint_method(OpMethod description, Chunks::Cut finest_cut) {
  return {std::move(description), true, finest_cut,
          [](const ConvProblem& problem, ScratchPlan& scratch) -> std::unique_ptr<ActivationEngine> {
            return std::make_unique<Forward>(problem, scratch);
          },
          [](const ConvProblem& problem, bool /*has_dx*/, ScratchPlan& scratch)
              -> std::unique_ptr<BackwardEngine> { return std::make_unique<Backward>(problem, scratch); }};
}

/// Any convolution.
ConvMethod onednn_method();
std::string onednn_version();
/// AVX-512's products of bfloat16 pairs, where they are faster than those of floats.
bool has_paired_instructions();
/// Intel's AMX, which only oneDNN uses.
bool has_matrix_instructions();
inline bool has_bfloat16_instructions() { return has_paired_instructions() || has_matrix_instructions(); }
/// 3x3, stride 1, padding 1.
ConvMethod winograd_method();
/// How many it takes at a time: few enough for the second-level cache.
int winograd_tiles(int inputs, int outputs, Flow flow);
/// Any convolution, as a product with the matrix of its windows.
ConvMethod unfolded_method();
/// 1x1, stride 1, no padding.
ConvMethod pointwise_method();
/// One filter for each channel.
ConvMethod depthwise_method();

/// Each thread's sum of a filter gradient, as a matrix.
class GradientTotals {
 public:
  GradientTotals(int rows, int columns, ScratchPlan& scratch)
      : context_(scratch.context()),
        rows_(rows),
        columns_(columns),
        pieces_(scratch.per_thread(int64_t{rows} * columns)) {}

  Tensor of(int thread) const { return matrix_at(pieces_[thread], rows_, columns_, columns_); }
  /// Adds some rows of the first `threads` threads, in order, and returns them.
  Tensor add_up(int threads, int64_t first_row, int count) const {
    const Tensor total = rows_of(of(0), first_row, count);
    for (int thread = 1; thread < threads; ++thread)
      context_.rows.pointwise(rows_of(of(thread), first_row, count), nullptr, total, Activation::identity,
                              total);
    return total;
  }
  /// Where each row begins with one filter.
  void store(int threads, const Tensor& dfilters) const {
    context_.parallel_for(rows_, [&](int64_t row, int) {
      const Tensor filter = dfilters.examples(static_cast<int>(row), 1);
      context_.rows.pointwise({add_up(threads, row, 1).data, filter.shape, filter.shape.c}, nullptr, {},
                              Activation::identity, filter);
    });
  }

 private:
  const Context& context_;
  int rows_, columns_;
  Pieces pieces_;
};

}  // namespace trainctl::cpu
