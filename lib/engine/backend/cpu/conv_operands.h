#pragma once

#include "lib/engine/backend/cpu/chunk_stages.h"
#include "lib/engine/backend/cpu/conv_plan.h"

namespace trainctl::cpu {

/// A thread's dense copy of one chunk.
class Staging {
 public:
  Staging(bool needed, const Shape& shape, const Chunks& chunks, ScratchPlan& scratch);

  explicit operator bool() const { return static_cast<bool>(pieces_); }
  Tensor like(const Tensor& chunk, int thread) const { return {pieces_[thread], chunk.shape, chunk.shape.c}; }

 private:
  Pieces pieces_;
};

/// Gives an engine a chunk of an operand in a form that it can read.
class Source {
 public:
  /// Writes one of `chunks` of an operand that is not stored as it is used.
  using Maker = std::function<void(const Chunks& chunks, int64_t chunk, const Tensor& into)>;

  Source(const View& view, const Chunks& chunks, Maker maker, const ConvPlan& plan, const Memory& memory,
         ScratchPlan& scratch);

  /// A thread loads its chunks in order.
  Patch load(int64_t chunk, int thread, Lookahead& ahead) const;
  /// Of a tensor that the operand is made from, the part that the next chunk will read.
  Tensor next_of(const Tensor& tensor, int64_t chunk) const { return fresh_.after(tensor, chunk); }

 private:
  const Context& context_;
  Tensor tensor_;
  Chunks chunks_, fresh_;
  Maker maker_;
  bool rounds_;
  Staging staging_;
};

/// Takes a chunk from an engine into `finish.y`, and applies `finish` on the way. With a pooling, only its
/// output is stored.
class Sink {
 public:
  Sink(const op::Pointwise& finish, const std::optional<op::PoolForward>& pool, const Chunks& chunks,
       const ConvPlan& plan, const Memory& memory, ScratchPlan& scratch);

  /// Where the engine writes.
  Tensor room(int64_t chunk, int thread) const;
  void take(int64_t chunk, int thread) const;

 private:
  const Context& context_;
  Tensor y_, addend_;
  const float* bias_;
  Activation activation_;
  op::PoolForward pool_;
  Tensor pooled_;
  TensorOf<uint8_t> argmax_;
  Chunks chunks_;
  Staging staging_;
};

/// The filters as an engine loads them at each launch.
class FilterSource {
 public:
  FilterSource(const View& weights, const ConvPlan& plan, const Memory& memory, ScratchPlan& scratch);

  Tensor load() const;

 private:
  const Context& context_;
  Tensor filters_;
  Pieces rounded_;
};

}  // namespace trainctl::cpu
