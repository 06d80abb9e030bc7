#include <algorithm>

#include "lib/backend/cpu/conv_operands.h"
#include "lib/backend/cpu/prepare.h"
#include "lib/backend/operands.h"

// A convolution takes each chunk through all its stages while the chunk is in cache: BatchNorm + ReLU into
// scratch memory, the engine, then the bias, sum, ReLU and reductions. Backward does the same for both
// gradients.
namespace trainctl::cpu {
namespace {

template <class Conv>
Conv with_rows_as_examples(const Conv& conv, const Shape& x, const Shape& y) {
  if (!takes_rows_as_examples(x, y, conv.window, conv.rounds)) return conv;
  Op op = conv;
  for (const Operand& operand : operands_of(op)) {
    Shape& shape = operand.view->shape;
    if (shape.n == x.n && shape.h == x.h && shape.w == x.w) shape = {x.n * x.h, 1, x.w, shape.c};
  }
  return std::get<Conv>(op);
}

/// Takes the gradient of relu(norm(x)) from an engine, and passes it on to x's.
class NormPassage {
 public:
  NormPassage(const op::ConvBackward& op, const ConvPlan& plan, const Memory& memory, ScratchPlan& scratch)
      : context_(scratch.context()),
        memory_(memory),
        op_(*op.through),
        x_(memory.tensor(op.x)),
        dx_(memory.tensor(op.dx)),
        accumulate_(op.accumulate),
        chunks_(plan.chunks),
        staging_(true, op.x.shape, chunks_, scratch),
        partials_(op.x.shape.c, op_.norm.groups(), chunks_, scratch) {}

  void fill(ActivationEngine& engine, const Patch& dy, const NormFactors& factors, int64_t chunk,
            int thread) const {
    const Tensor x = chunks_.of(x_, chunk);
    const Tensor gradient = staging_.like(x, thread);
    engine.run(thread, dy, gradient);
    context_.rows.through_norm(gradient, x, factors.for_chunk(chunk), accumulate_, chunks_.of(dx_, chunk),
                               partials_.of(chunk));
  }

  void finish(const NormTensors& norm) const {
    const Tensor offset = memory_.tensor(op_.offset);
    const Tensor slope = memory_.tensor(op_.slope);
    float* dgamma = memory_.at(op_.dgamma);
    float* dbeta = memory_.at(op_.dbeta);
    partials_.for_each_total([&](int64_t group, int c, double sum, double product) {
      const float variance = norm.variance.row(group)[c];
      float mean_dy = 0;
      float own_slope = 0;
      math::finish_norm_sums(sum, product, x_.shape.pixels() / slope.shape.n, variance,
                             group == 0 && !op_.accumulate_parameters, mean_dy, own_slope, dgamma[c],
                             dbeta[c]);
      const float scale = norm.gamma[c] * math::inverse_deviation(variance);
      offset.row(group)[c] = scale * mean_dy + (op_.accumulate_correction ? offset.row(group)[c] : 0);
      slope.row(group)[c] = scale * own_slope + (op_.accumulate_correction ? slope.row(group)[c] : 0);
    });
  }

 private:
  const Context& context_;
  const Memory& memory_;
  op::ThroughNorm op_;
  Tensor x_, dx_;
  bool accumulate_;
  Chunks chunks_;
  Staging staging_;
  NormPartials partials_;
};

class BackwardKernel {
 public:
  BackwardKernel(const op::ConvBackward& op, const ConvPlan& plan, const Memory& memory, ScratchPlan& scratch)
      : context_(scratch.context()),
        chunks_(plan.chunks),
        x_(op.x, op.through ? std::optional(op.through->norm) : std::nullopt, plan, memory, scratch),
        dy_(op.dy, std::nullopt, plan, memory, scratch),
        filter_engine_(plan.method.filter_gradient(plan.problem, scratch)),
        dfilters_(memory.at(op.dweights)),
        output_(memory.tensor(op.dx)),
        inputs_{memory.tensor(op.dy),
                memory.tensor(op.correction ? op.correction->x
                              : op.mask     ? op.mask->at
                                            : View{}),
                memory.tensor(op.x)} {
    if (op.correction) corrector_.emplace(*op.correction, memory);
    if (op.mask) masker_.emplace(*op.mask, memory, chunks_, scratch);
    if (!op.dx) return;
    input_engine_ = plan.method.activations(plan.problem, Flow::backward, scratch);
    load_filters_ = filter_loader(input_engine_, op.weights, plan, memory, scratch);
    if (op.through) {
      passage_.emplace(op, plan, memory, scratch);
    } else {
      dx_.emplace(op::Pointwise{.addend = op.accumulate ? op.dx : View{}, .y = op.dx}, plan, memory, scratch);
    }
  }

  void operator()() const {
    if (load_filters_) load_filters_();
    x_.start();
    // A band reads its neighbours' rows, so those must be final first.
    if (chunks_.bands > 1)
      context_.parallel_for(chunks_.count, [&](int64_t chunk, int) { finish_dy(chunk); });
    context_.parallel_for(chunks_.count, [&](int64_t chunk, int thread) {
      if (chunks_.bands == 1) finish_dy(chunk);
      Lookahead ahead;
      ahead.add(chunks_.of(output_, chunk));
      for (const Tensor& input : inputs_) ahead.add(chunks_.after(input, chunk));
      const Patch dy = dy_.load(chunk, thread, ahead);
      filter_engine_->add(thread, chunk == context_.first_index(chunks_.count, thread),
                          x_.load(chunk, thread, ahead), dy_.without_halo(dy, chunk));
      if (passage_) passage_->fill(*input_engine_, dy, x_.factors(), chunk, thread);
      if (dx_) dx_->fill(*input_engine_, dy, chunk, thread);
    });
    filter_engine_->finish(std::min(chunks_.count, context_.threads()), dfilters_);
    if (masker_) masker_->finish();
    if (passage_) passage_->finish(x_.factors().tensors());
  }

 private:
  void finish_dy(int64_t chunk) const {
    if (corrector_) corrector_->apply(context_, chunks_, chunk);
    if (masker_) masker_->apply(chunk);
  }

  const Context& context_;
  Chunks chunks_;
  Source x_, dy_;
  std::shared_ptr<FilterGradientEngine> filter_engine_;
  float* dfilters_;
  Tensor output_;
  std::array<Tensor, 3> inputs_;  // In the order of their use.
  std::optional<Corrector> corrector_;
  std::optional<Masker> masker_;
  std::shared_ptr<ActivationEngine> input_engine_;
  Kernel load_filters_;
  std::optional<NormPassage> passage_;
  std::optional<Sink> dx_;
};

}  // namespace

Kernel prepare(const op::ConvForward& conv, const Memory& memory, ScratchPlan& scratch) {
  const auto op = with_rows_as_examples(conv, conv.x.shape, conv.y.shape);
  const Context& context = scratch.context();
  const int groups =
      std::max(op.input_norm ? op.input_norm->groups() : 1, op.moments ? op.moments->mean.shape.n : 1);
  const ConvPlan plan(op.x.shape, op.y.shape, op.window, op.rounds, groups, context.threads());
  const std::shared_ptr engine = plan.method.activations(plan.problem, Flow::forward, scratch);
  const Source x(op.x, op.input_norm, plan, memory, scratch);
  const Sink y(op.finish.value_or(op::Pointwise{.y = op.y}), plan, memory, scratch);
  std::optional<MomentsGatherer> moments;
  if (op.moments) moments.emplace(*op.moments, memory, plan.chunks, scratch);
  const Tensor input = memory.tensor(op.x);
  const Tensor output = memory.tensor(op.y);
  const Tensor addend = memory.tensor(op.finish ? op.finish->addend : View{});
  return [=, &context, load_filters = filter_loader(engine, op.weights, plan, memory, scratch)] {
    load_filters();
    x.start();
    context.parallel_for(plan.chunks.count, [&](int64_t chunk, int thread) {
      Lookahead ahead;
      ahead.add(plan.chunks.of(addend, chunk));
      ahead.add(plan.chunks.of(output, chunk));
      ahead.add(plan.chunks.after(input, chunk));
      y.fill(*engine, x.load(chunk, thread, ahead), chunk, thread);
      if (moments) moments->add(chunk);
    });
    if (moments) moments->finish();
  };
}

Kernel prepare(const op::ConvBackward& conv, const Memory& memory, ScratchPlan& scratch) {
  const auto op = with_rows_as_examples(conv, conv.x.shape, conv.dy.shape);
  const int groups =
      std::max(op.through ? op.through->norm.groups() : 1, op.correction ? op.correction->mean.shape.n : 1);
  return BackwardKernel(
      op, ConvPlan(op.x.shape, op.dy.shape, op.window, op.rounds, groups, scratch.context().threads()),
      memory, scratch);
}

}  // namespace trainctl::cpu
