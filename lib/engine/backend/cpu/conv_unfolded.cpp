#include <algorithm>

#include "lib/engine/backend/cpu/conv_engine.h"

namespace trainctl::cpu {
namespace {

/// The windows of a block of output pixels, as the rows of a matrix.
class Windows {
 public:
  /// `multiple`: of which a row's length is made, with zeros.
  Windows(const ConvProblem& problem, int multiple, ScratchPlan& scratch)
      : context_(scratch.context()),
        window_(problem.window),
        taps_(window_.h * window_.w),
        length_(round_up(taps_ * problem.x.c, multiple)),
        block_(static_cast<int>(
            ceil_div(problem.y.pixels(), ceil_div<int64_t>(problem.y.pixels(), kMostPixels)))),
        pieces_(scratch.per_thread(int64_t{block_} * length_)) {}

  int taps() const { return taps_; }
  int length() const { return length_; }

  /// Calls body(first pixel, room for their windows).
  template <class Body>
  void for_blocks(int thread, const Shape& y, const Body& body) const {
    for (int first = 0; first < y.pixels(); first += block_)
      body(first, matrix_at(pieces_[thread], static_cast<int>(std::min<int64_t>(block_, y.pixels() - first)),
                            length_, length_));
  }

  void unfold(const Patch& x, const Shape& y, int first, const Tensor& windows) const {
    context_.windows.unfold({x, x.rows_above, window_, y, first, windows});
  }
  void fold(const Tensor& dx, const Shape& y, int first, const Tensor& windows) const {
    context_.windows.fold({dx, 0, window_, y, first, windows});
  }

 private:
  static constexpr int kMostPixels = 192;

  const Context& context_;
  Window window_;
  int taps_, length_, block_;
  Pieces pieces_;
};

class UnfoldedActivations final : public ActivationEngine {
 public:
  UnfoldedActivations(const ConvProblem& problem, Flow flow, ScratchPlan& scratch)
      : flow_(flow),
        windows_(problem, 1, scratch),
        parts_(problem.filter_stride == problem.x.c ? 1 : windows_.taps()),
        width_(windows_.length() / parts_),
        filters_(parts_, flow == Flow::forward ? width_ : problem.y.c,
                 flow == Flow::forward ? problem.y.c : width_, problem.bfloat16, scratch),
        multiplier_(flow == Flow::forward ? windows_.length() : problem.y.c, problem.bfloat16, scratch) {}

  void load_filters(const Tensor& filters) override {
    const int filter_stride = windows_.taps() * filters.stride;
    if (flow_ == Flow::forward)
      return filters_.load_transposed(0,
                                      matrix_at(filters.data, filters.shape.n, filter_stride, filter_stride));
    for (int part = 0; part < parts_; ++part)
      filters_.load(part, matrix_at(filters.row(part), filters.shape.n, width_, filter_stride));
  }

  void run(int thread, const Patch& in, const Tensor& out) override {
    if (flow_ == Flow::forward) {
      return windows_.for_blocks(thread, out.shape, [&](int first, const Tensor& windows) {
        windows_.unfold(in, out.shape, first, windows);
        multiplier_.multiply(thread, windows, filters_, 0, rows_of(out, first, windows.shape.n), in.ahead);
      });
    }
    const int64_t together = out.stride == out.shape.c ? out.shape.pixels() : 1;
    for (int64_t pixel = 0; pixel < out.shape.pixels(); pixel += together)
      std::fill_n(out.row(pixel), together * out.shape.c, 0.0F);
    windows_.for_blocks(thread, in.shape, [&](int first, const Tensor& windows) {
      for (int part = 0; part < parts_; ++part)
        multiplier_.multiply(thread, rows_of(in, first, windows.shape.n), filters_, part,
                             windows.channels(part * width_, width_), in.ahead);
      windows_.fold(out, in.shape, first, windows);
    });
  }

 private:
  Flow flow_;
  Windows windows_;
  /// The filters are one matrix, unless a slice of their channels leaves one for each tap.
  int parts_, width_;
  PackedMatrices filters_;
  Multiplier multiplier_;
};

class UnfoldedFilterGradient final : public FilterGradientEngine {
 public:
  UnfoldedFilterGradient(const ConvProblem& problem, ScratchPlan& scratch)
      : windows_(problem, kWholeVectors, scratch),
        totals_(problem.y.c, windows_.length(), scratch),
        multiplier_(problem.y.c, windows_.length(), problem.bfloat16, scratch) {}

  void add(int thread, bool first_chunk, const Patch& x, const Tensor& dy) override {
    windows_.for_blocks(thread, dy.shape, [&](int first, const Tensor& windows) {
      windows_.unfold(x, dy.shape, first, windows);
      multiplier_.multiply(thread, rows_of(dy, first, windows.shape.n), windows, !first_chunk || first > 0,
                           totals_.of(thread), x.ahead);
    });
  }

  void finish(int threads, const Tensor& dfilters) override { totals_.store(threads, dfilters); }

 private:
  static constexpr int kWholeVectors = 16;

  Windows windows_;
  GradientTotals totals_;
  TransposedMultiplier multiplier_;
};

}  // namespace

ConvMethod unfolded_method() {
  return method_of<UnfoldedActivations, UnfoldedFilterGradient>({"unfolded"}, true, Chunks::Cut::rows);
}

}  // namespace trainctl::cpu
