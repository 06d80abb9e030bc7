#pragma once

#include <vector>

#include "lib/backend/cpu/context.h"

// A batch is worked on in chunks of whole examples that fit in a core's cache. Reductions leave one partial
// result a chunk and add them up in order, so they do not depend on which thread did what.
namespace trainctl::cpu {

struct Chunks {
  /// Chunks of about `pixels_wanted` that never straddle one of BatchNorm's groups.
  Chunks(const Shape& shape, int groups, int threads, int64_t pixels_wanted = kUsualPixels);

  static constexpr int64_t kUsualPixels = 1024;

  int examples = 1;
  int count = 1;

  template <class T>
  TensorOf<T> of(const TensorOf<T>& tensor, int64_t chunk) const {
    return tensor.examples(static_cast<int>(chunk) * examples, examples);
  }
  int64_t group(int64_t chunk, int groups) const { return chunk / (count / groups); }
};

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

class NormSumsGatherer {
 public:
  NormSumsGatherer(const op::NormSums& op, const Memory& memory, const Chunks& chunks, ScratchPlan& scratch);

  void start() const { factors_.refresh(); }
  void add(int64_t chunk) const;
  void finish() const;

 private:
  const Context& context_;
  Tensor dy_, x_, mean_dy_, slope_;
  float* dgamma_;
  float* dbeta_;
  bool relu_;
  Chunks chunks_;
  NormFactors factors_;
  Pieces partials_;
};

}  // namespace trainctl::cpu
