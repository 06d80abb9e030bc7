#pragma once

#include "lib/backend/cpu/chunk_stages.h"
#include "lib/backend/cpu/conv_plan.h"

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

/// Gives an engine a chunk of an operand in a form that it can read, with a band's halo.
class Source {
 public:
  Source(const View& view, const std::optional<op::Norm>& norm, const ConvPlan& plan, const Memory& memory,
         ScratchPlan& scratch);

  void start() const;
  Patch load(int64_t chunk, int thread, Lookahead& ahead) const;
  Tensor without_halo(const Patch& patch, int64_t chunk) const;
  const NormFactors& factors() const { return *factors_; }

 private:
  const Context& context_;
  Tensor tensor_;
  Chunks chunks_;
  bool rounds_;
  Staging staging_;
  std::optional<NormFactors> factors_;
};

/// Runs an engine into a chunk of `finish.y`, and applies `finish` on the way.
class Sink {
 public:
  Sink(const op::Pointwise& finish, const ConvPlan& plan, const Memory& memory, ScratchPlan& scratch);

  void fill(ActivationEngine& engine, const Patch& in, int64_t chunk, int thread) const;

 private:
  const Context& context_;
  Tensor y_, addend_;
  const float* bias_;
  Activation activation_;
  Chunks chunks_;
  Staging staging_;
};

/// Loads an engine's filters, at each launch.
Kernel filter_loader(const std::shared_ptr<ActivationEngine>& engine, const View& weights,
                     const ConvPlan& plan, const Memory& memory, ScratchPlan& scratch);

}  // namespace trainctl::cpu
