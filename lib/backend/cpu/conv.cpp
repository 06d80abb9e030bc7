#include <algorithm>

#include "lib/backend/cpu/chunks.h"
#include "lib/backend/cpu/conv_engine.h"
#include "lib/backend/cpu/prepare.h"
#include "lib/backend/operands.h"

// A convolution takes each chunk through all its stages while the chunk is in cache: BatchNorm + ReLU into
// scratch memory, the engine, then the bias, sum, ReLU and reductions.
namespace trainctl::cpu {
namespace {

/// Our matrix product does not block for filters that outgrow the cache.
bool is_small_pointwise(const Shape& x, const Shape& y, const Window& window) {
  return window == Window{} && int64_t{x.c} * y.c <= 256 * 256;
}

/// To a 1x1 convolution each row of an image may as well be an example, and then a chunk fits in the cache
/// however large the images are.
template <class Conv>
Conv with_rows_as_examples(const Conv& conv, const Shape& x, const Shape& y) {
  if (!is_small_pointwise(x, y, conv.window)) return conv;
  Op op = conv;
  for (const Operand& operand : operands_of(op)) {
    Shape& shape = operand.view->shape;
    if (shape.n == x.n && shape.h == x.h && shape.w == x.w) shape = {x.n * x.h, 1, x.w, shape.c};
  }
  return std::get<Conv>(op);
}

ConvMethod choose_method(const Shape& x, const Shape& y, const Window& window) {
  if (is_small_pointwise(x, y, window)) return pointwise_method();
  // Winograd's filters are four times larger, and it needs whole tiles and whole vectors to win.
  const bool winograd_wins = window == Window{3, 3, 1, 1} && std::min(x.h, x.w) >= 7 &&
                             std::min(x.c, y.c) >= 8 && int64_t{x.c} * y.c <= 256 * 256;
  return winograd_wins ? winograd_method() : onednn_method();
}

struct ConvPlan {
  ConvPlan(const View& x, const View& y, const Window& window, int groups, int threads)
      // Large filters are read once a chunk, so they want more pixels to pay for that.
      : chunks(y.shape, groups, threads,
               std::max<int64_t>(is_small_pointwise(x.shape, y.shape, window) ? 192 : 512,
                                 int64_t{window.h} * window.w * std::min(x.shape.c, y.shape.c))),
        problem{x.shape, y.shape, window},
        method(choose_method(x.shape, y.shape, window)) {
    problem.x.n = problem.y.n = chunks.examples;
  }

  Chunks chunks;
  ConvProblem problem;
  ConvMethod method;
};

/// A thread's dense copy of one chunk.
class Staging {
 public:
  Staging(bool needed, Shape shape, const Chunks& chunks, ScratchPlan& scratch) : shape_(shape) {
    shape_.n = chunks.examples;
    if (needed) pieces_ = scratch.per_thread(shape_.elements());
  }

  explicit operator bool() const { return static_cast<bool>(pieces_); }
  Tensor operator[](int thread) const { return {pieces_[thread], shape_, shape_.c}; }

 private:
  Shape shape_;
  Pieces pieces_;
};

/// Gives an engine a chunk of an operand in a form that it can read.
class Source {
 public:
  Source(const View& view, const std::optional<op::Norm>& norm, const ConvPlan& plan, const Memory& memory,
         ScratchPlan& scratch)
      : context_(scratch.context()),
        tensor_(memory.tensor(view)),
        chunks_(plan.chunks),
        staging_(norm || (!view.is_dense() && !plan.method.takes_strides), view.shape, chunks_, scratch) {
    if (norm) factors_.emplace(*norm, memory, chunks_, scratch);
  }

  void start() const {
    if (factors_) factors_->refresh();
  }

  Tensor load(int64_t chunk, int thread) const {
    const Tensor stored = chunks_.of(tensor_, chunk);
    if (!staging_) return stored;
    if (factors_) {
      context_.rows.normalize(stored, factors_->for_chunk(chunk), {}, true, staging_[thread]);
    } else {
      context_.rows.pointwise(stored, nullptr, {}, false, staging_[thread]);
    }
    return staging_[thread];
  }

 private:
  const Context& context_;
  Tensor tensor_;
  Chunks chunks_;
  Staging staging_;
  std::optional<NormFactors> factors_;
};

/// Runs an engine into a chunk of `finish.y`, and applies `finish` on the way.
class Sink {
 public:
  Sink(const op::Pointwise& finish, const ConvPlan& plan, const Memory& memory, ScratchPlan& scratch)
      : context_(scratch.context()),
        y_(memory.tensor(finish.y)),
        addend_(memory.tensor(finish.addend)),
        bias_(memory.at(finish.bias)),
        relu_(finish.relu),
        chunks_(plan.chunks),
        staging_(finish.bias || finish.addend || finish.relu ||
                     (!finish.y.is_dense() && !plan.method.takes_strides),
                 finish.y.shape, chunks_, scratch) {}

  void fill(ActivationEngine& engine, const Tensor& in, int64_t chunk, int thread) const {
    const Tensor y = chunks_.of(y_, chunk);
    engine.run(thread, in, staging_ ? staging_[thread] : y);
    if (staging_) context_.rows.pointwise(staging_[thread], bias_, chunks_.of(addend_, chunk), relu_, y);
  }

 private:
  const Context& context_;
  Tensor y_, addend_;
  const float* bias_;
  bool relu_;
  Chunks chunks_;
  Staging staging_;
};

}  // namespace

Kernel prepare(const op::ConvForward& conv, const Memory& memory, ScratchPlan& scratch) {
  const auto op = with_rows_as_examples(conv, conv.x.shape, conv.y.shape);
  const Context& context = scratch.context();
  const int groups =
      std::max(op.input_norm ? op.input_norm->groups() : 1, op.moments ? op.moments->mean.shape.n : 1);
  const ConvPlan plan(op.x, op.y, op.window, groups, context.threads());
  const std::shared_ptr engine = plan.method.activations(plan.problem, Flow::forward, scratch);
  const Source x(op.x, op.input_norm, plan, memory, scratch);
  const Sink y(op.finish.value_or(op::Pointwise{.y = op.y}), plan, memory, scratch);
  std::optional<MomentsGatherer> moments;
  if (op.moments) moments.emplace(*op.moments, memory, plan.chunks, scratch);
  return [=, &context, filters = memory.at(op.weights)] {
    engine->load_filters(filters);
    x.start();
    context.parallel_for(plan.chunks.count, [&](int64_t chunk, int thread) {
      y.fill(*engine, x.load(chunk, thread), chunk, thread);
      if (moments) moments->add(chunk);
    });
    if (moments) moments->finish();
  };
}

Kernel prepare(const op::ConvBackwardData& conv, const Memory& memory, ScratchPlan& scratch) {
  const auto op = with_rows_as_examples(conv, conv.dx.shape, conv.dy.shape);
  const Context& context = scratch.context();
  const ConvPlan plan(op.dx, op.dy, op.window, op.sums ? op.sums->norm.groups() : 1, context.threads());
  const std::shared_ptr engine = plan.method.activations(plan.problem, Flow::backward, scratch);
  const Source dy(op.dy, std::nullopt, plan, memory, scratch);
  const Sink dx({.addend = op.accumulate ? op.dx : View{}, .y = op.dx}, plan, memory, scratch);
  std::optional<NormSumsGatherer> sums;
  if (op.sums) sums.emplace(*op.sums, memory, plan.chunks, scratch);
  return [=, &context, filters = memory.at(op.weights)] {
    engine->load_filters(filters);
    if (sums) sums->start();
    context.parallel_for(plan.chunks.count, [&](int64_t chunk, int thread) {
      dx.fill(*engine, dy.load(chunk, thread), chunk, thread);
      if (sums) sums->add(chunk);
    });
    if (sums) sums->finish();
  };
}

Kernel prepare(const op::ConvBackwardWeights& conv, const Memory& memory, ScratchPlan& scratch) {
  const auto op = with_rows_as_examples(conv, conv.x.shape, conv.dy.shape);
  const Context& context = scratch.context();
  const ConvPlan plan(op.x, op.dy, op.window, op.input_norm ? op.input_norm->groups() : 1, context.threads());
  const std::shared_ptr engine = plan.method.filter_gradient(plan.problem, scratch);
  const Source x(op.x, op.input_norm, plan, memory, scratch);
  const Source dy(op.dy, std::nullopt, plan, memory, scratch);
  return [=, &context, dfilters = memory.at(op.dweights), chunks = plan.chunks.count] {
    x.start();
    context.parallel_for(chunks, [&](int64_t chunk, int thread) {
      engine->add(thread, chunk == context.first_index(chunks, thread), x.load(chunk, thread),
                  dy.load(chunk, thread));
    });
    engine->finish(std::min(chunks, context.threads()), dfilters);
  };
}

}  // namespace trainctl::cpu
