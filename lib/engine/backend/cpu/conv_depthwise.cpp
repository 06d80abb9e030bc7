#include "lib/engine/backend/cpu/conv_engine.h"

// Filters are stored channel by channel, and the kernels want them tap by tap, so each launch transposes
// them.
namespace trainctl::cpu {
namespace {

/// An odd number of cache lines, so that a channel's taps fall in different sets of the cache.
int tap_stride(int channels) {
  constexpr int kLineFloats = 16;
  return (ceil_div(channels, kLineFloats) | 1) * kLineFloats;
}

/// With a row for each channel.
Tensor filter_matrix(const Tensor& filters) {
  const int taps = filters.shape.h * filters.shape.w;
  return matrix_at(filters.data, filters.shape.n, taps, taps);
}

/// The filters in scratch memory, with a row for each tap.
class Taps {
 public:
  Taps(const ConvProblem& problem, ScratchPlan& scratch)
      : context_(scratch.context()),
        count_(problem.window.h * problem.window.w),
        channels_(problem.x.c),
        room_(scratch.take(1, int64_t{count_} * tap_stride(channels_))) {}

  void load(const Tensor& filters) const { context_.matrix.transpose(filter_matrix(filters), matrix()); }
  Tensor matrix() const { return matrix_at(room_[0], count_, channels_, tap_stride(channels_)); }

 private:
  const Context& context_;
  int count_, channels_;
  Pieces room_;
};

class DepthwiseForward final : public ActivationEngine {
 public:
  DepthwiseForward(const ConvProblem& problem, ScratchPlan& scratch)
      : window_(problem.window),
        kernels_(scratch.context().depthwise(window_, problem.x.c)),
        taps_(problem, scratch) {}

  void load_filters(const Tensor& filters) override { taps_.load(filters); }
  void run(int /*thread*/, const Patch& x, const Tensor& y) override {
    for (int n = 0; n < y.shape.n; ++n)
      kernels_.forward(
          {x.examples(n, 1), y.examples(n, 1), taps_.matrix(), window_, window_.pad - x.rows_above, x.ahead});
  }

 private:
  Window window_;
  DepthwiseKernels kernels_;
  Taps taps_;
};

class DepthwiseGradients final : public BackwardEngine {
 public:
  DepthwiseGradients(const ConvProblem& problem, ScratchPlan& scratch)
      : context_(scratch.context()),
        window_(problem.window),
        kernels_(context_.depthwise(window_, problem.x.c)),
        taps_(problem, scratch),
        totals_(window_.h * window_.w, tap_stride(problem.x.c), scratch) {}

  void load_filters(const Tensor& filters) override { taps_.load(filters); }

  void run(int thread, bool first, const Patch& dy, const Patch& x, const Tensor& dx) override {
    const Tensor total = totals_.of(thread);
    if (first) std::fill_n(total.data, total.shape.elements(), 0.0F);
    const int top_pad = window_.pad + dy.rows_above * window_.stride;
    for (int n = 0; n < x.shape.n; ++n) {
      kernels_.tap_gradient({x.examples(n, 1), dy.examples(n, 1), total, window_, top_pad, dy.ahead});
      if (dx)
        kernels_.backward({dx.examples(n, 1), dy.examples(n, 1), taps_.matrix(), window_, top_pad, dy.ahead});
    }
  }

  void finish(int threads, const Tensor& dfilters) override {
    const Tensor total = totals_.add_up(threads, 0, window_.h * window_.w);
    context_.matrix.transpose(total.channels(0, dfilters.shape.n), filter_matrix(dfilters));
  }

 private:
  const Context& context_;
  Window window_;
  DepthwiseKernels kernels_;
  Taps taps_;
  GradientTotals totals_;
};

}  // namespace

ConvMethod depthwise_method() {
  return joint_method<DepthwiseForward, DepthwiseGradients>({"depthwise"}, Chunks::Cut::rows);
}

}  // namespace trainctl::cpu
