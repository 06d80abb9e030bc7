#pragma once

#include <vector>

#include "lib/backend/cpu/context.h"

// A batch is worked on in chunks that fit in a core's cache: whole examples or, where threads outnumber
// those, bands of their rows. Reductions leave one partial result a chunk and add them up in order, so they
// do not depend on which thread did what.
namespace trainctl::cpu {

struct Chunks {
  enum class Cut { examples, bands };

  /// Chunks of about `pixels_wanted` that never straddle one of BatchNorm's groups.
  Chunks(const Shape& shape, int groups, int threads, int64_t pixels_wanted = kUsualPixels,
         Cut finest = Cut::bands);

  static constexpr int64_t kUsualPixels = 1024;

  int examples = 1;
  int bands = 1;  ///< Of an example.
  int band_rows = 0;
  int count = 1;

  /// With `halo`, a band takes in the row above it and the row below, where the image has them.
  template <class T>
  TensorOf<T> of(const TensorOf<T>& tensor, int64_t chunk, bool halo = false) const {
    TensorOf<T> part = tensor.examples(static_cast<int>(chunk / bands) * examples, examples);
    if (bands == 1 || !part) return part;
    const int first = static_cast<int>(chunk % bands) * band_rows;
    const int top = first - (halo ? rows_above(chunk) : 0);
    part.data = part.pixel(0, top, 0);
    part.shape.h = std::min(tensor.shape.h, first + band_rows + (halo ? 1 : 0)) - top;
    return part;
  }
  /// The chunk after this one, or nothing.
  Tensor after(const Tensor& tensor, int64_t chunk) const {
    return chunk + 1 < count ? of(tensor, chunk + 1) : Tensor{};
  }
  int rows_above(int64_t chunk) const { return chunk % bands == 0 ? 0 : 1; }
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

/// Each chunk's sums of dy and of dy (x - mean), for BatchNorm's backward pass.
class NormPartials {
 public:
  NormPartials(int channels, int groups, const Chunks& chunks, ScratchPlan& scratch)
      : channels_(channels),
        groups_(groups),
        chunks_(chunks),
        partials_(scratch.take(chunks.count, int64_t{2} * channels)) {}

  float* of(int64_t chunk) const { return partials_[chunk]; }
  /// A channel's groups come in order.
  void for_each_total(
      const std::function<void(int64_t group, int channel, double sum, double product)>& visit) const;

 private:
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

/// Applies a PointwiseBackward chunk by chunk.
class Masker {
 public:
  Masker(const op::PointwiseBackward& op, const Memory& memory, const Chunks& chunks, ScratchPlan& scratch);

  void apply(int64_t chunk) const;
  void finish() const;

 private:
  const Context& context_;
  Tensor dy_, y_;
  float* dbias_;
  Chunks chunks_;
  Pieces sums_;
};

}  // namespace trainctl::cpu
