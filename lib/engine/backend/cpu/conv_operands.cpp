#include "lib/engine/backend/cpu/conv_operands.h"

#include <cstring>

namespace trainctl::cpu {

Staging::Staging(bool needed, const Shape& shape, const Chunks& chunks, ScratchPlan& scratch) {
  if (needed) pieces_ = scratch.per_thread(chunks.elements(shape));
}

Source::Source(const View& view, const Chunks& chunks, Maker maker, const ConvPlan& plan,
               const Memory& memory, ScratchPlan& scratch)
    : context_(scratch.context()),
      tensor_(memory.tensor(view)),
      chunks_(chunks),
      fresh_(chunks.fresh()),
      maker_(std::move(maker)),
      rounds_(plan.emulates_bfloat16),
      staging_(maker_ || rounds_ || (!view.is_dense() && !plan.method.takes_strides), view.shape, chunks_,
               scratch) {}

Patch Source::load(int64_t chunk, int thread, Lookahead& ahead) const {
  const Tensor stored = chunks_.of(tensor_, chunk);
  if (!staging_) return {stored, chunks_.rows_above(chunk), &ahead};
  const Tensor staged = staging_.like(stored, thread);
  const Tensor source = fresh_.of(tensor_, chunk);
  Tensor fresh = staging_.like(source, thread);
  // The rows that a band shares with the band before are made once, and then only moved up.
  if (const int64_t kept = stored.shape.elements() - source.shape.elements(); kept > 0) {
    const float* end = staged.data + chunks_.of(tensor_, chunk - 1).shape.elements();
    std::memmove(staged.data, end - kept, kept * sizeof(float));
    fresh.data += kept;
  }
  if (maker_) maker_(fresh_, chunk, fresh);
  if (rounds_) context_.rows.round_to_bfloat16(maker_ ? fresh : source, fresh);
  if (!maker_ && !rounds_) context_.rows.pointwise(source, nullptr, {}, Activation::identity, fresh);
  return {staged, chunks_.rows_above(chunk), &ahead};
}

Sink::Sink(const op::Pointwise& finish, const std::optional<op::PoolForward>& pool, const Chunks& chunks,
           const ConvPlan& plan, const Memory& memory, ScratchPlan& scratch)
    : context_(scratch.context()),
      y_(memory.tensor(finish.y)),
      addend_(memory.tensor(finish.addend)),
      bias_(memory.at(finish.bias)),
      activation_(finish.activation),
      pool_(pool.value_or(op::PoolForward{})),
      pooled_(memory.tensor(pool_.y)),
      argmax_(memory.tensor<uint8_t>(pool_.argmax)),
      chunks_(chunks),
      staging_(pool || finish.bias || finish.addend || finish.activation != Activation::identity ||
                   (!finish.y.is_dense() && !plan.method.takes_strides),
               finish.y.shape, chunks_, scratch) {}

Tensor Sink::room(int64_t chunk, int thread) const {
  return staging_ ? staging_.like(chunks_.of(y_, chunk), thread) : chunks_.of(y_, chunk);
}

void Sink::take(int64_t chunk, int thread) const {
  if (pooled_) {
    context_.windows.pool_forward(room(chunk, thread), pool_.window, pool_.kind, chunks_.of(argmax_, chunk),
                                  chunks_.of(pooled_, chunk));
  } else if (staging_) {
    context_.rows.pointwise(room(chunk, thread), bias_, chunks_.of(addend_, chunk), activation_,
                            chunks_.of(y_, chunk));
  }
}

FilterSource::FilterSource(const View& weights, const ConvPlan& plan, const Memory& memory,
                           ScratchPlan& scratch)
    : context_(scratch.context()), filters_(memory.tensor(weights)) {
  if (plan.emulates_bfloat16) rounded_ = scratch.take(1, filters_.shape.pixels() * filters_.stride);
}

Tensor FilterSource::load() const {
  if (!rounded_) return filters_;
  const Tensor rounded{rounded_[0], filters_.shape, filters_.stride};
  context_.rows.round_to_bfloat16(filters_, rounded);
  return rounded;
}

}  // namespace trainctl::cpu
