#pragma once

#include <memory>

#include "lib/backend/cpu/context.h"

// An engine does the arithmetic of a convolution on one chunk of examples, on the calling thread.
namespace trainctl::cpu {

/// x and y are the shapes of a chunk.
struct ConvProblem {
  Shape x, y;
  Window window;
  bool bfloat16 = false;  ///< The engine converts its operands, and multiplies those.

  Shape filters() const { return {y.c, window.h, window.w, x.c}; }
};

/// A chunk of an input. A band of an image comes with the rows above and below it.
struct Patch : Tensor {
  int rows_above = 0;
  Lookahead* ahead = nullptr;
};

enum class Flow { forward, backward };

/// From x to y, or from dy to dx.
class ActivationEngine {
 public:
  virtual ~ActivationEngine() = default;
  /// Once a launch, before the chunks.
  virtual void load_filters(const float* filters) = 0;
  virtual void run(int thread, const Patch& in, const Tensor& out) = 0;
};

class FilterGradientEngine {
 public:
  virtual ~FilterGradientEngine() = default;
  /// Adds a chunk to the thread's own total, which its `first` chunk starts.
  virtual void add(int thread, bool first, const Patch& x, const Tensor& dy) = 0;
  /// Adds up the totals of the first `threads` threads, in order.
  virtual void finish(int threads, float* dfilters) = 0;
};

/// One way to convolve.
struct ConvMethod {
  OpMethod description;
  /// Whether it takes strided tensors and bands, rather than only dense whole examples.
  bool takes_strides;
  std::unique_ptr<ActivationEngine> (*activations)(const ConvProblem&, Flow, ScratchPlan&);
  std::unique_ptr<FilterGradientEngine> (*filter_gradient)(const ConvProblem&, ScratchPlan&);
};

template <class Activations, class FilterGradient>
ConvMethod method_of(OpMethod description, bool takes_strides) {
  return {
      std::move(description), takes_strides,
      [](const ConvProblem& problem, Flow flow, ScratchPlan& scratch) -> std::unique_ptr<ActivationEngine> {
        return std::make_unique<Activations>(problem, flow, scratch);
      },
      [](const ConvProblem& problem, ScratchPlan& scratch) -> std::unique_ptr<FilterGradientEngine> {
        return std::make_unique<FilterGradient>(problem, scratch);
      }};
}

/// Any convolution.
ConvMethod onednn_method();
std::string onednn_version();
bool has_bfloat16_instructions();
/// 3x3, stride 1, padding 1.
ConvMethod winograd_method();
/// oneDNN, but with our own filter gradient, which is faster for a large window over few channels.
ConvMethod unfolded_method();
/// 1x1, stride 1, no padding.
ConvMethod pointwise_method();

inline void add_floats(const Context& context, float* from, float* to, int64_t count) {
  const Tensor total{to, vector_shape(count), 0};
  context.rows.pointwise({from, total.shape, 0}, nullptr, total, Activation::identity, total);
}

/// Adds `count` floats at `offset` in each other thread's piece to those in the first thread's.
inline void sum_into_first(const Context& context, const Pieces& totals, int threads, int64_t offset,
                           int64_t count) {
  for (int thread = 1; thread < threads; ++thread)
    add_floats(context, totals[thread] + offset, totals[0] + offset, count);
}

}  // namespace trainctl::cpu
