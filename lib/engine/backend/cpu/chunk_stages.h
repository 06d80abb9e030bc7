#pragma once

#include "lib/engine/backend/cpu/chunks.h"

// What an op does to each chunk, on its own or fused into a convolution. Reductions leave one partial result
// a chunk and add them up in order, so they do not depend on which thread did what.
namespace trainctl::cpu {

/// BatchNorm's factors for each group. Call refresh() at each launch.
class NormFactors {
 public:
  NormFactors(const op::Norm& norm, const Memory& memory, const Chunks& chunks, ScratchPlan& scratch);

  void refresh() const;
  ChannelNorm for_chunk(int64_t chunk) const;
  const NormTensors& tensors() const { return norm_; }

 private:
  NormTensors norm_;
  Chunks chunks_;
  Pieces scales_;
};

class MomentsGatherer {
 public:
  MomentsGatherer(const op::Moments& op, const Memory& memory, const Chunks& chunks, ScratchPlan& scratch);

  void add(int64_t chunk) const;
  void finish() const;

 private:
  const Context& context_;
  Tensor x_, mean_, variance_;
  Chunks chunks_;
  Pieces partials_;
};

/// Each chunk's sums of dy and of dy (x - mean), for BatchNorm's backward pass.
class NormPartials {
 public:
  NormPartials(int channels, int groups, const Chunks& chunks, ScratchPlan& scratch)
      : context_(scratch.context()),
        channels_(channels),
        groups_(groups),
        chunks_(chunks),
        partials_(scratch.take(chunks.count, int64_t{2} * channels)) {}

  float* of(int64_t chunk) const { return partials_[chunk]; }
  /// A channel's groups come in order, on one thread.
  void for_each_total(
      const std::function<void(int64_t group, int channel, double sum, double product)>& visit) const;

 private:
  const Context& context_;
  int channels_, groups_;
  Chunks chunks_;
  Pieces partials_;
};

/// Applies a NormCorrection to a chunk.
class Corrector {
 public:
  Corrector(const op::NormCorrection& op, const Memory& memory)
      : x_(memory.tensor(op.x)),
        mean_(memory.tensor(op.mean)),
        offset_(memory.tensor(op.offset)),
        slope_(memory.tensor(op.slope)),
        dx_(memory.tensor(op.dx)) {}

  void apply(const Context& context, const Chunks& chunks, int64_t chunk) const {
    const int64_t group = chunks.group(chunk, mean_.shape.n);
    context.rows.correct(chunks.of(x_, chunk), mean_.row(group), offset_.row(group), slope_.row(group),
                         chunks.of(dx_, chunk));
  }

 private:
  Tensor x_, mean_, offset_, slope_, dx_;
};

/// Applies a NormBackward to a chunk. Call refresh() at each launch.
class NormInputGradient {
 public:
  NormInputGradient(const op::NormBackward& op, const Memory& memory, const Chunks& chunks,
                    ScratchPlan& scratch);

  void refresh() const { factors_.refresh(); }
  void fill(const Chunks& chunks, int64_t chunk, const Tensor& dx) const;

 private:
  const Context& context_;
  NormFactors factors_;
  Tensor dy_, x_, mean_dy_, slope_;
  Activation activation_;
  bool accumulate_;
};

/// Applies a PointwiseBackward chunk by chunk.
class Masker {
 public:
  Masker(const op::PointwiseBackward& op, const Memory& memory, const Chunks& chunks, ScratchPlan& scratch);

  void apply(int64_t chunk) const;
  void finish() const;

 private:
  const Context& context_;
  Tensor dy_, at_;
  Activation activation_;
  float* dbias_;
  Chunks chunks_;
  Pieces sums_;
};

}  // namespace trainctl::cpu
