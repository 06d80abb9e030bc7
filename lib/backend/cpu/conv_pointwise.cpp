#include <algorithm>

#include "lib/backend/cpu/conv_engine.h"

// A 1x1 convolution of channels-last tensors is a matrix product, whatever their strides.
namespace trainctl::cpu {
namespace {

/// Pixels whose operands stay in the first-level cache while each panel of the filters passes over them.
constexpr int64_t kBlockPixels = 48;

template <class Body>
void for_pixel_blocks(int64_t pixels, const Body& body) {
  for (int64_t first = 0; first < pixels; first += kBlockPixels)
    body(first, static_cast<int>(std::min(kBlockPixels, pixels - first)));
}

class PointwiseActivations final : public ActivationEngine {
 public:
  PointwiseActivations(const ConvProblem& problem, Flow flow, ScratchPlan& scratch)
      : context_(scratch.context()), shape_(problem.filters()) {
    if (flow == Flow::forward) transposed_ = scratch.take(1, shape_.elements());
  }

  void load_filters(const float* filters) override {
    filters_ = transposed_ ? transposed_[0] : filters;
    for (int64_t input = 0; transposed_ && input < shape_.c; ++input) {
      float* row = transposed_[0] + input * shape_.n;
      for (int64_t output = 0; output < shape_.n; ++output) row[output] = filters[output * shape_.c + input];
    }
  }

  void run(int /*thread*/, const Patch& in, const Tensor& out) override {
    for_pixel_blocks(in.shape.pixels(), [&](int64_t first, int count) {
      context_.matrix.multiply({count, out.shape.c, in.shape.c, in.row(first), in.stride, 1, filters_,
                                out.shape.c, out.row(first), out.stride, false, in.ahead});
    });
  }

 private:
  const Context& context_;
  Shape shape_;
  Pieces transposed_;
  const float* filters_ = nullptr;
};

class PointwiseFilterGradient final : public FilterGradientEngine {
 public:
  PointwiseFilterGradient(const ConvProblem& problem, ScratchPlan& scratch)
      : context_(scratch.context()),
        size_(problem.filters().elements()),
        totals_(scratch.per_thread(size_)) {}

  void add(int thread, bool first_chunk, const Patch& x, const Tensor& dy) override {
    for_pixel_blocks(x.shape.pixels(), [&](int64_t first, int count) {
      context_.matrix.multiply({dy.shape.c, x.shape.c, count, dy.row(first), 1, dy.stride, x.row(first),
                                x.stride, totals_[thread], x.shape.c, !first_chunk || first > 0, x.ahead});
    });
  }

  void finish(int threads, float* dfilters) override {
    sum_into_first(context_, totals_, threads, 0, size_);
    std::copy_n(totals_[0], size_, dfilters);
  }

 private:
  const Context& context_;
  int64_t size_;
  Pieces totals_;
};

}  // namespace

ConvMethod pointwise_method() {
  return method_of<PointwiseActivations, PointwiseFilterGradient>({"matrix"}, true);
}

}  // namespace trainctl::cpu
