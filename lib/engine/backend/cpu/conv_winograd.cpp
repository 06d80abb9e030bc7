#include <algorithm>

#include "lib/engine/backend/cpu/conv_engine.h"

namespace trainctl::cpu {
namespace {

int tiles_of(const Shape& shape) {
  return shape.n * ceil_div(shape.h, kTileSide) * ceil_div(shape.w, kTileSide);
}

int64_t room_of_a_tile(int inputs, int outputs, Flow flow) {
  return flow == Flow::forward ? tile_room(std::max(inputs, outputs))
                               : tile_room(inputs) + tile_room(outputs);
}

/// What both directions do: they transform the filters once a launch, and walk a chunk in blocks of tiles.
class TileWalk {
 public:
  TileWalk(const ConvProblem& problem, Flow flow, ScratchPlan& scratch)
      : context_(scratch.context()),
        load_(flow == Flow::forward ? context_.winograd.load_forward : context_.winograd.load_backward),
        shape_{nullptr, problem.inputs(flow), problem.outputs(flow), problem.bfloat16},
        size_(ceil_div(tiles_of(problem.y),
                       ceil_div(tiles_of(problem.y), winograd_tiles(problem.x.c, problem.y.c, flow)))),
        filters_(scratch.take(1, shape_.size())),
        rooms_(scratch.per_thread(size_ * room_of_a_tile(problem.x.c, problem.y.c, flow) + kChannelBlock)) {}

  void load_filters(const Tensor& filters) const {
    const int down = ceil_div(shape_.rows, kChannelBlock);
    context_.parallel_for(int64_t{down} * ceil_div(shape_.columns, kColumnsATask), [&](int64_t task, int) {
      const int first = static_cast<int>(task / down) * kColumnsATask;
      for (int column = first; column < std::min(shape_.columns, first + kColumnsATask);
           column += kChannelBlock)
        load_(filters, static_cast<int>(task % down) * kChannelBlock, column, planes());
    });
  }

  template <class Body>
  void for_blocks(int thread, const Patch& in, const Tensor& out, const Body& body) const {
    for (int first = 0, tiles = tiles_of(out.shape); first < tiles; first += size_)
      body(TileBlock{first, std::min(size_, tiles - first), in, in.rows_above, out, planes(), rooms_[thread],
                     in.ahead});
  }

 private:
  static constexpr int kColumnsATask = 3 * kChannelBlock;

  FilterPlanes planes() const { return {filters_[0], shape_.rows, shape_.columns, shape_.bfloat16}; }

  const Context& context_;
  decltype(WinogradKernels::load_forward) load_;
  FilterPlanes shape_;
  int size_;
  Pieces filters_, rooms_;
};

class WinogradForward final : public ActivationEngine {
 public:
  WinogradForward(const ConvProblem& problem, ScratchPlan& scratch)
      : context_(scratch.context()), walk_(problem, Flow::forward, scratch) {}

  void load_filters(const Tensor& filters) override { walk_.load_filters(filters); }
  void run(int thread, const Patch& in, const Tensor& out) override {
    walk_.for_blocks(thread, in, out, context_.winograd.forward);
  }

 private:
  const Context& context_;
  TileWalk walk_;
};

class WinogradBackward final : public BackwardEngine {
 public:
  WinogradBackward(const ConvProblem& problem, ScratchPlan& scratch)
      : context_(scratch.context()),
        walk_(problem, Flow::backward, scratch),
        shape_{nullptr, problem.y.c, problem.x.c, false},
        totals_(scratch.per_thread(shape_.size())) {}

  void load_filters(const Tensor& filters) override { walk_.load_filters(filters); }

  void run(int thread, bool first, const Patch& dy, const Patch& x, const Tensor& dx) override {
    walk_.for_blocks(thread, dy, dx, [&](const TileBlock& block) {
      context_.winograd.backward(block, x, first && block.first == 0, total(thread));
    });
  }

  void finish(int threads, const Tensor& dfilters) override {
    context_.parallel_for(shape_.rows, [&](int64_t filter, int) {
      context_.winograd.store_gradient(total(0), threads, totals_.stride(), static_cast<int>(filter),
                                       dfilters);
    });
  }

 private:
  FilterPlanes total(int thread) const { return {totals_[thread], shape_.rows, shape_.columns, false}; }

  const Context& context_;
  TileWalk walk_;
  FilterPlanes shape_;
  Pieces totals_;
};

}  // namespace

int winograd_tiles(int inputs, int outputs, Flow flow) {
  const int64_t pairs = int64_t{inputs} * outputs;
  const bool is_narrow = pairs <= int64_t{16} * 16;
  // Backward, each block reads and writes the whole gradient, which for wide filters lies beyond that cache.
  return is_narrow || (flow == Flow::backward && pairs > int64_t{128} * 128) ? 64 : 32;
}

ConvMethod winograd_method() {
  return joint_method<WinogradForward, WinogradBackward>({"Winograd", 0.25}, Chunks::Cut::tiles);
}

}  // namespace trainctl::cpu
