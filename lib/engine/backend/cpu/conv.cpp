#include <algorithm>

#include "lib/engine/backend/cpu/conv_operands.h"
#include "lib/engine/backend/cpu/prepare.h"
#include "lib/engine/backend/operands.h"

// A convolution takes each chunk through all its stages while the chunk is in cache: BatchNorm and its
// activation into scratch memory, the engine, then the bias, sum, activation, pooling and reductions.
// Backward does the same for both gradients.
namespace trainctl::cpu {
namespace {

template <class Conv>
Conv with_rows_as_examples(const Conv& conv) {
  if (!takes_rows_as_examples(shape_of(conv))) return conv;
  const Shape& x = conv.x.shape;
  const auto reshape = [&](Shape& shape) {
    if (shape.n == x.n && shape.h == x.h && shape.w == x.w) shape = {x.n * x.h, 1, x.w, shape.c};
  };
  Op op = conv;
  for (const Operand& operand : operands_of(op)) reshape(operand.view->shape);
  if (auto* backward = std::get_if<op::ConvBackward>(&op); backward != nullptr && !backward->dy)
    reshape(backward->dy.shape);
  return std::get<Conv>(op);
}

void narrow(std::initializer_list<View*> views, int first, int count) {
  for (View* view : views) *view = view->channels(first, count);
}

void narrow_filters(View& filters, int first, int count) {
  filters.offset += first * (filters.shape.elements() / filters.shape.n) * sizeof(float);
  filters.shape.n = count;
}

/// The part of the op that gives these channels of y.
op::ConvForward slice_of(op::ConvForward op, int first, int count) {
  narrow_filters(op.weights, first, count);
  narrow({&op.y}, first, count);
  if (op.finish) narrow({&op.finish->bias, &op.finish->addend, &op.finish->y}, first, count);
  if (op.pool) narrow({&op.pool->y, &op.pool->argmax}, first, count);
  if (op.moments) narrow({&op.moments->x, &op.moments->mean, &op.moments->variance}, first, count);
  return op;
}

op::ConvBackward outputs_of(op::ConvBackward op, int first, int count) {
  narrow_filters(op.dweights, first, count);
  narrow({&op.dy}, first, count);
  if (op.unpool) narrow({&op.unpool->dy, &op.unpool->argmax}, first, count);
  if (!op.output_norm) return op;
  op::NormBackward& n = *op.output_norm;
  narrow({&n.dy, &n.x, &n.norm.mean, &n.norm.variance, &n.norm.gamma, &n.norm.beta, &n.mean_dy, &n.slope},
         first, count);
  return op;
}

/// The part that concerns these channels of x, or of y.
op::ConvBackward slice_of(op::ConvBackward op, int first, int count) {
  if (shape_of(op).sliced_like() == Flow::forward) return outputs_of(op, first, count);
  narrow({&op.x, &op.weights, &op.dweights, &op.dx}, first, count);
  if (!op.through) return op;
  op::ThroughNorm& t = *op.through;
  narrow(
      {&t.norm.mean, &t.norm.variance, &t.norm.gamma, &t.norm.beta, &t.offset, &t.slope, &t.dgamma, &t.dbeta},
      first, count);
  return op;
}

/// Makes activation(norm(x)), unless there is neither.
Source::Maker normalizer(const std::optional<NormFactors>& factors, Activation activation, const Tensor& x,
                         const Context& context) {
  if (!factors && activation == Activation::identity) return {};
  return [=, &context](const Chunks& chunks, int64_t chunk, const Tensor& into) {
    if (!factors) return context.rows.pointwise(chunks.of(x, chunk), nullptr, {}, activation, into);
    context.rows.normalize(chunks.of(x, chunk), factors->for_chunk(chunk), {}, activation, into);
  };
}

std::optional<NormFactors> factors_of(const op::Norm* norm, const Memory& memory, const Chunks& chunks,
                                      ScratchPlan& scratch) {
  if (norm == nullptr) return std::nullopt;
  return NormFactors(*norm, memory, chunks, scratch);
}

class ForwardSlice {
 public:
  ForwardSlice(const op::ConvForward& op, const ConvPlan& plan, const Memory& memory, ScratchPlan& scratch)
      : chunks_(plan.chunks),
        input_(memory.tensor(op.x)),
        addend_(memory.tensor(op.finish ? op.finish->addend : View{})),
        output_(memory.tensor(op.pool ? op.pool->y : op.y)),
        work_(plan.problem.work(scratch.context())),
        engine_(plan.method.forward(plan.problem, scratch)),
        filters_(op.weights, plan, memory, scratch),
        factors_(factors_of(op.input_norm ? &*op.input_norm : nullptr, memory, chunks_, scratch)),
        x_(op.x, plan.x_chunks, normalizer(factors_, op.input_activation, input_, scratch.context()), plan,
           memory, scratch),
        y_(op.finish.value_or(op::Pointwise{.y = op.y}), op.pool, chunks_, plan, memory, scratch) {
    if (op.moments) moments_.emplace(*op.moments, memory, chunks_, scratch);
  }

  void start() const {
    engine_->load_filters(filters_.load());
    if (factors_) factors_->refresh();
  }

  void add(int64_t chunk, int thread, bool /*first*/) const {
    Lookahead ahead;
    ahead.add(chunks_.of(addend_, chunk));
    ahead.add(chunks_.of(output_, chunk));
    ahead.add(x_.next_of(input_, chunk));
    ahead.spread_over(work_);
    engine_->run(thread, x_.load(chunk, thread, ahead), y_.room(chunk, thread));
    y_.take(chunk, thread);
    if (moments_) moments_->add(chunk);
  }

  void finish(int /*threads*/) const {
    if (moments_) moments_->finish();
  }

 private:
  Chunks chunks_;
  Tensor input_, addend_, output_;
  int64_t work_;
  std::shared_ptr<ActivationEngine> engine_;
  FilterSource filters_;
  std::optional<NormFactors> factors_;
  Source x_;
  Sink y_;
  std::optional<MomentsGatherer> moments_;
};

/// Takes the gradient of activation(norm(x)) from an engine, and passes it on to x's.
class NormPassage {
 public:
  NormPassage(const op::ConvBackward& op, const ConvPlan& plan, const Memory& memory, ScratchPlan& scratch)
      : context_(scratch.context()),
        memory_(memory),
        op_(*op.through),
        x_(memory.tensor(op.x)),
        dx_(memory.tensor(op.dx)),
        accumulate_(op.accumulate),
        chunks_(plan.x_chunks),
        staging_(true, op.x.shape, chunks_, scratch),
        partials_(op.x.shape.c, op_.norm.groups(), chunks_, scratch) {}

  /// Where the engine writes.
  Tensor room(int64_t chunk, int thread) const { return staging_.like(chunks_.of(x_, chunk), thread); }

  void take(const NormFactors& factors, int64_t chunk, int thread) const {
    context_.rows.through_norm(room(chunk, thread), chunks_.of(x_, chunk), factors.for_chunk(chunk),
                               op_.activation, accumulate_, chunks_.of(dx_, chunk), partials_.of(chunk));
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
      math::finish_norm_sums(sum, product, x_.shape.pixels() / slope.shape.n, variance, norm.epsilon,
                             group == 0 && !op_.accumulate_parameters, mean_dy, own_slope, dgamma[c],
                             dbeta[c]);
      const float scale = norm.gamma[c] * math::inverse_deviation(variance, norm.epsilon);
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

class BackwardSlice {
 public:
  BackwardSlice(const op::ConvBackward& op, const ConvPlan& plan, const Memory& memory, ScratchPlan& scratch)
      : chunks_(plan.x_chunks),
        factors_(factors_of(op.through ? &op.through->norm : nullptr, memory, chunks_, scratch)),
        output_norm_(op.output_norm
                         ? std::optional(NormInputGradient(*op.output_norm, memory, chunks_, scratch))
                         : std::nullopt),
        x_(op.x, chunks_,
           normalizer(factors_, op.through ? op.through->activation : op.input_activation,
                      memory.tensor(op.x), scratch.context()),
           plan, memory, scratch),
        dy_(op.dy, plan.y_chunks, dy_maker(op, memory, scratch.context()), plan, memory, scratch),
        work_((op.dx ? 2 : 1) * plan.problem.work(scratch.context())),
        engine_(plan.method.backward(plan.problem, static_cast<bool>(op.dx), scratch)),
        dfilters_(memory.tensor(op.dweights)),
        input_(memory.tensor(op.x)),
        output_(memory.tensor(op.dx)),
        dy_sources_{memory.tensor(op.unpool        ? op.unpool->dy
                                  : op.output_norm ? op.output_norm->dy
                                                   : op.dy),
                    memory.tensor(op.correction    ? op.correction->x
                                  : op.mask        ? op.mask->at
                                  : op.output_norm ? op.output_norm->x
                                                   : View{})} {
    if (!op.dx) return;
    filters_.emplace(op.weights, plan, memory, scratch);
    if (op.input_activation != Activation::identity)
      slope_.emplace(op::PointwiseBackward{op.dx, op.x, {}, op.input_activation}, memory, chunks_, scratch);
    if (op.through) {
      passage_.emplace(op, plan, memory, scratch);
    } else {
      dx_.emplace(op::Pointwise{.addend = op.accumulate ? op.dx : View{}, .y = op.dx}, std::nullopt, chunks_,
                  plan, memory, scratch);
    }
  }

  void start() const {
    if (filters_) engine_->load_filters(filters_->load());
    if (factors_) factors_->refresh();
    if (output_norm_) output_norm_->refresh();
  }

  void add(int64_t chunk, int thread, bool first) const {
    Lookahead ahead;
    ahead.add(chunks_.of(output_, chunk));
    for (const Tensor& source : dy_sources_) ahead.add(dy_.next_of(source, chunk));
    ahead.add(x_.next_of(input_, chunk));
    ahead.spread_over(work_);
    const Patch dy = dy_.load(chunk, thread, ahead);
    const Patch x = x_.load(chunk, thread, ahead);
    const Tensor dx = passage_ ? passage_->room(chunk, thread)
                      : dx_    ? dx_->room(chunk, thread)
                               : Tensor{nullptr, x.shape};
    engine_->run(thread, first, dy, x, dx);
    if (passage_) passage_->take(*factors_, chunk, thread);
    if (dx_) dx_->take(chunk, thread);
    if (slope_) slope_->apply(chunk);
  }

  void finish(int threads) const {
    engine_->finish(threads, dfilters_);
    if (passage_) passage_->finish(factors_->tensors());
  }

 private:
  Source::Maker dy_maker(const op::ConvBackward& op, const Memory& memory, const Context& context) const {
    if (output_norm_)
      return [norm = *output_norm_](const Chunks& chunks, int64_t chunk, const Tensor& into) {
        norm.fill(chunks, chunk, into);
      };
    if (!op.unpool) return {};
    return [&context, pool = *op.unpool, dy = memory.tensor(op.unpool->dy),
            argmax = memory.tensor<uint8_t>(op.unpool->argmax)](const Chunks& chunks, int64_t chunk,
                                                                const Tensor& into) {
      context.windows.pool_backward(chunks.of(dy, chunk), pool.window, pool.kind, chunks.of(argmax, chunk),
                                    false, into);
    };
  }

  Chunks chunks_;
  std::optional<NormFactors> factors_;
  std::optional<NormInputGradient> output_norm_;
  Source x_, dy_;
  int64_t work_;
  std::shared_ptr<BackwardEngine> engine_;
  Tensor dfilters_, input_, output_;
  std::array<Tensor, 2> dy_sources_;
  std::optional<FilterSource> filters_;
  std::optional<NormPassage> passage_;
  std::optional<Sink> dx_;
  std::optional<Masker> slope_;
};

/// `before` is called for each chunk, in each slice.
template <class Slice, class Conv>
Kernel over_slices(const Conv& op, const ConvPlan& plan, const Memory& memory, ScratchPlan& scratch,
                   const std::function<void(int64_t)>& before = {}) {
  const Flow flow = shape_of(op).sliced_like();
  const int channels = plan.problem.outputs(flow);
  scratch.tasks = int64_t{plan.slices} * plan.chunks.count;
  std::vector<Slice> slices;
  for (int first = 0; first < channels; first += plan.slice_channels) {
    scratch.threads = plan.threads;
    ConvPlan own = plan;
    int& count = flow == Flow::forward ? own.problem.y.c : own.problem.x.c;
    count = std::min(plan.slice_channels, channels - first);
    slices.emplace_back(plan.slices == 1 ? op : slice_of(op, first, count), own, memory, scratch);
  }
  return [&context = scratch.context(), slices = std::move(slices), before, chunks = plan.chunks,
          threads = plan.threads] {
    for (const Slice& slice : slices) slice.start();
    context.parallel_for(std::ssize(slices) * threads, [&](int64_t index, int) {
      const auto thread = static_cast<int>(index % threads);
      const auto start = [&](int share) {
        return first_of_share(chunks.count / chunks.together, threads, share) * chunks.together;
      };
      for (int64_t first = start(thread), chunk = first, end = start(thread + 1); chunk < end; ++chunk) {
        if (before) before(chunk);
        slices[index / threads].add(chunk, thread, chunk == first);
      }
    });
    for (const Slice& slice : slices) slice.finish(threads);
  };
}

}  // namespace

Kernel prepare(const op::ConvForward& conv, const Memory& memory, ScratchPlan& scratch) {
  const auto op = with_rows_as_examples(conv);
  const int groups =
      std::max(op.input_norm ? op.input_norm->groups() : 1, op.moments ? op.moments->mean.shape.n : 1);
  return over_slices<ForwardSlice>(op, ConvPlan(shape_of(op), groups, scratch.threads), memory, scratch);
}

Kernel prepare(const op::ConvBackward& conv, const Memory& memory, ScratchPlan& scratch) {
  const auto op = with_rows_as_examples(conv);
  const int groups =
      std::max({op.through ? op.through->norm.groups() : 1, op.correction ? op.correction->mean.shape.n : 1,
                op.output_norm ? op.output_norm->norm.groups() : 1});
  const ConvPlan plan(shape_of(op), groups, scratch.threads);
  if (plan.slices > 1 || plan.chunks.are_examples_shared()) {
    // Others read what a thread would change in dy, so all of it must be final first.
    std::vector<Kernel> passes;
    ScratchPlan earlier(scratch.context());
    if (conv.correction) passes.push_back(prepare(*conv.correction, memory, earlier));
    if (conv.mask) passes.push_back(prepare(*conv.mask, memory, earlier));
    passes.push_back(over_slices<BackwardSlice>(op, plan, memory, scratch));
    return in_sequence(std::move(passes));
  }
  std::optional<Corrector> corrector;
  std::optional<Masker> masker;
  if (op.correction) corrector.emplace(*op.correction, memory);
  if (op.mask) masker.emplace(*op.mask, memory, plan.y_chunks.fresh(), scratch);
  const auto finish_dy = [corrector, masker, chunks = plan.y_chunks.fresh(),
                          &context = scratch.context()](int64_t chunk) {
    if (corrector) corrector->apply(context, chunks, chunk);
    if (masker) masker->apply(chunk);
  };
  return [masker, gradients = over_slices<BackwardSlice>(op, plan, memory, scratch, finish_dy)] {
    gradients();
    if (masker) masker->finish();
  };
}

}  // namespace trainctl::cpu
