#include <algorithm>

#include "lib/backend/cpu/conv_engine.h"

namespace trainctl::cpu {
namespace {

constexpr int kTaps = 9;

/// Planes of `rows` x `channels` in scratch memory.
class PlaneBuffer {
 public:
  // A stride of an odd number of cache lines spreads the 36 planes over the cache's sets.
  PlaneBuffer(ScratchPlan& scratch, int copies, int rows, int channels)
      : stride_(round_up<int64_t>(int64_t{rows} * channels, 32) + 16),
        channels_(channels),
        pieces_(scratch.take(copies, kWinogradPlanes * stride_)) {}

  Planes from_row(int copy, int64_t row = 0) const {
    return {pieces_[copy] + row * channels_, stride_, channels_};
  }
  const Pieces& pieces() const { return pieces_; }
  int64_t stride() const { return stride_; }

 private:
  int64_t stride_;
  int channels_;
  Pieces pieces_;
};

/// Walks a chunk in blocks of tiles whose planes stay in the second-level cache.
class TileBlocks {
 public:
  TileBlocks(const ConvProblem& problem, ScratchPlan& scratch)
      : size_(ceil_div(tiles_of(problem.y), ceil_div(tiles_of(problem.y), kMostTiles))),
        spare_(scratch.per_thread(std::max(problem.x.c, problem.y.c))) {}

  int size() const { return size_; }

  template <class Body>
  void for_each(int thread, const Patch& in, const Shape& out, const Body& body) const {
    const int tiles = tiles_of(out);
    for (int first = 0; first < tiles; first += size_)
      body(TileRange{first, std::min(size_, tiles - first), spare_[thread], ceil_div(out.h, kTileSide),
                     in.rows_above});
  }

 private:
  static constexpr int kMostTiles = 32;
  static int tiles_of(const Shape& shape) {
    return shape.n * ceil_div(shape.h, kTileSide) * ceil_div(shape.w, kTileSide);
  }

  int size_;
  Pieces spare_;
};

/// The gradient of the input is a convolution too, with the filters flipped and transposed.
class WinogradActivations final : public ActivationEngine {
 public:
  WinogradActivations(const ConvProblem& problem, Flow flow, ScratchPlan& scratch)
      : context_(scratch.context()),
        flow_(flow),
        inputs_(flow == Flow::forward ? problem.x.c : problem.y.c),
        outputs_(flow == Flow::forward ? problem.y.c : problem.x.c),
        blocks_(problem, scratch),
        filters_(scratch, 1, inputs_, outputs_),
        in_(scratch, context_.threads(), blocks_.size(), inputs_),
        out_(scratch, context_.threads(), blocks_.size(), outputs_),
        taps_(scratch.per_thread(int64_t{kTaps} * outputs_)) {}

  void load_filters(const float* filters) override {
    context_.parallel_for(inputs_, [&](int64_t input, int thread) {
      const Planes row = filters_.from_row(0, input);
      if (flow_ == Flow::backward) {
        return context_.matrix.transform_filter(filters + ((input + 1) * kTaps - 1) * outputs_, -outputs_,
                                                row);
      }
      float* taps = taps_[thread];
      for (int64_t output = 0; output < outputs_; ++output) {
        for (int64_t tap = 0; tap < kTaps; ++tap)
          taps[tap * outputs_ + output] = filters[(output * kTaps + tap) * inputs_ + input];
      }
      context_.matrix.transform_filter(taps, outputs_, row);
    });
  }

  void run(int thread, const Patch& in, const Tensor& out) override {
    const Planes from = in_.from_row(thread);
    const Planes to = out_.from_row(thread);
    const Planes filters = filters_.from_row(0);
    blocks_.for_each(thread, in, out.shape, [&](const TileRange& tiles) {
      context_.matrix.transform_input(in, tiles, from);
      for (int p = 0; p < kWinogradPlanes; ++p) {
        context_.matrix.multiply({tiles.count, outputs_, inputs_, from.plane(p), inputs_, 1, filters.plane(p),
                                  outputs_, to.plane(p), outputs_, false, in.ahead});
      }
      context_.matrix.transform_output(to, tiles, out);
    });
  }

 private:
  const Context& context_;
  Flow flow_;
  int inputs_, outputs_;
  TileBlocks blocks_;
  PlaneBuffer filters_, in_, out_;
  Pieces taps_;
};

class WinogradFilterGradient final : public FilterGradientEngine {
 public:
  WinogradFilterGradient(const ConvProblem& problem, ScratchPlan& scratch)
      : context_(scratch.context()),
        inputs_(problem.x.c),
        outputs_(problem.y.c),
        blocks_(problem, scratch),
        totals_(scratch, context_.threads(), outputs_, inputs_),
        x_(scratch, context_.threads(), blocks_.size(), inputs_),
        dy_(scratch, context_.threads(), blocks_.size(), outputs_) {}

  void add(int thread, bool first, const Patch& x, const Tensor& dy) override {
    const Planes x_planes = x_.from_row(thread);
    const Planes dy_planes = dy_.from_row(thread);
    const Planes totals = totals_.from_row(thread);
    blocks_.for_each(thread, x, dy.shape, [&](const TileRange& tiles) {
      context_.matrix.transform_input(x, tiles, x_planes);
      context_.matrix.transform_output_gradient(dy, tiles, dy_planes);
      for (int p = 0; p < kWinogradPlanes; ++p) {
        context_.matrix.multiply({outputs_, inputs_, tiles.count, dy_planes.plane(p), 1, outputs_,
                                  x_planes.plane(p), inputs_, totals.plane(p), inputs_,
                                  !first || tiles.first > 0, x.ahead});
      }
    });
  }

  void finish(int threads, float* dfilters) override {
    context_.parallel_for(kWinogradPlanes, [&](int64_t p, int) {
      sum_into_first(context_, totals_.pieces(), threads, p * totals_.stride(), int64_t{outputs_} * inputs_);
    });
    context_.parallel_for(outputs_, [&](int64_t output, int) {
      context_.matrix.transform_filter_gradient(totals_.from_row(0, output),
                                                dfilters + output * kTaps * inputs_, inputs_);
    });
  }

 private:
  const Context& context_;
  int inputs_, outputs_;
  TileBlocks blocks_;
  PlaneBuffer totals_, x_, dy_;
};

}  // namespace

ConvMethod winograd_method() {
  return method_of<WinogradActivations, WinogradFilterGradient>({"Winograd", 0.25}, true);
}

}  // namespace trainctl::cpu
