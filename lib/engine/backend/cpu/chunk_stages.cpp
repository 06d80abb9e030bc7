#include "lib/engine/backend/cpu/chunk_stages.h"

#include <algorithm>
#include <array>
#include "lib/engine/math/scalar.h"

namespace trainctl::cpu {
namespace {

/// Channels whose totals are kept on the stack at once.
constexpr int kPanel = 64;
using Totals = std::array<double, kPanel>;

template <class Work>
void for_panels(const Context& context, int channels, const Work& work) {
  context.parallel_for(ceil_div(channels, kPanel), [&](int64_t panel, int) {
    const int first = static_cast<int>(panel) * kPanel;
    work(first, std::min(kPanel, channels - first));
  });
}

}  // namespace

NormFactors::NormFactors(const op::Norm& norm, const Memory& memory, const Chunks& chunks,
                         ScratchPlan& scratch)
    : norm_(memory.tensors(norm)), chunks_(chunks), scales_(scratch.take(norm.groups(), norm.mean.shape.c)) {}

void NormFactors::refresh() const {
  for (int group = 0; group < norm_.mean.shape.n; ++group) {
    float* scale = scales_[group];
    const float* variance = norm_.variance.row(group);
    for (int c = 0; c < norm_.mean.shape.c; ++c)
      scale[c] = norm_.gamma[c] * math::inverse_deviation(variance[c], norm_.epsilon);
  }
}

ChannelNorm NormFactors::for_chunk(int64_t chunk) const {
  const int64_t group = chunks_.group(chunk, norm_.mean.shape.n);
  return {norm_.mean.row(group), scales_[group], norm_.beta};
}

MomentsGatherer::MomentsGatherer(const op::Moments& op, const Memory& memory, const Chunks& chunks,
                                 ScratchPlan& scratch)
    : context_(scratch.context()),
      x_(memory.tensor(op.x)),
      mean_(memory.tensor(op.mean)),
      variance_(memory.tensor(op.variance)),
      chunks_(chunks),
      partials_(scratch.take(chunks.count, int64_t{3} * op.x.shape.c)) {}

void MomentsGatherer::add(int64_t chunk) const {
  context_.rows.shifted_sums(chunks_.of(x_, chunk), partials_[chunk]);
}

void MomentsGatherer::finish() const {
  const int channels = x_.shape.c;
  const int chunks_in_group = chunks_.count / mean_.shape.n;
  const double count = static_cast<double>(x_.shape.pixels()) / mean_.shape.n;
  for (int64_t group = 0; group < mean_.shape.n; ++group) {
    for_panels(context_, channels, [&](int first, int width) {
      Totals sums{};
      Totals squares{};
      for (int64_t chunk = group * chunks_in_group; chunk < (group + 1) * chunks_in_group; ++chunk) {
        const auto rows = static_cast<double>(chunks_.of(x_, chunk).shape.pixels());
        const float* shifts = partials_[chunk] + first;
        const float* shifted_sums = shifts + channels;
        const float* shifted_squares = shifted_sums + channels;
        for (int c = 0; c < width; ++c) {
          const double shift = shifts[c];
          sums[c] += shifted_sums[c] + rows * shift;
          squares[c] += shifted_squares[c] + shift * (2.0 * shifted_sums[c] + rows * shift);
        }
      }
      for (int c = 0; c < width; ++c) {
        const double mean = sums[c] / count;
        mean_.row(group)[first + c] = static_cast<float>(mean);
        variance_.row(group)[first + c] =
            math::rectified(static_cast<float>(squares[c] / count - mean * mean));
      }
    });
  }
}

void NormPartials::for_each_total(const std::function<void(int64_t, int, double, double)>& visit) const {
  const int chunks_in_group = chunks_.count / groups_;
  for_panels(context_, channels_, [&](int first, int width) {
    for (int64_t group = 0; group < groups_; ++group) {
      Totals sums{};
      Totals products{};
      for (int64_t chunk = group * chunks_in_group; chunk < (group + 1) * chunks_in_group; ++chunk) {
        const float* partial = partials_[chunk] + first;
        for (int c = 0; c < width; ++c) {
          sums[c] += partial[c];
          products[c] += partial[channels_ + c];
        }
      }
      for (int c = 0; c < width; ++c) visit(group, first + c, sums[c], products[c]);
    }
  });
}

NormInputGradient::NormInputGradient(const op::NormBackward& op, const Memory& memory, const Chunks& chunks,
                                     ScratchPlan& scratch)
    : context_(scratch.context()),
      factors_(op.norm, memory, chunks, scratch),
      dy_(memory.tensor(op.dy)),
      x_(memory.tensor(op.x)),
      mean_dy_(memory.tensor(op.mean_dy)),
      slope_(memory.tensor(op.slope)),
      activation_(op.activation),
      accumulate_(op.accumulate) {}

void NormInputGradient::fill(const Chunks& chunks, int64_t chunk, const Tensor& dx) const {
  const int64_t group = chunks.group(chunk, slope_.shape.n);
  context_.rows.norm_backward(chunks.of(dy_, chunk), chunks.of(x_, chunk), factors_.for_chunk(chunk),
                              activation_, mean_dy_.row(group), slope_.row(group), accumulate_, dx);
}

Masker::Masker(const op::PointwiseBackward& op, const Memory& memory, const Chunks& chunks,
               ScratchPlan& scratch)
    : context_(scratch.context()),
      dy_(memory.tensor(op.dy)),
      at_(memory.tensor(op.at)),
      activation_(op.activation),
      dbias_(memory.at(op.dbias)),
      chunks_(chunks),
      sums_(scratch.take(chunks.count, op.dy.shape.c)) {}

void Masker::apply(int64_t chunk) const {
  context_.rows.pointwise_backward(chunks_.of(dy_, chunk), chunks_.of(at_, chunk), activation_, sums_[chunk]);
}

void Masker::finish() const {
  if (dbias_ == nullptr) return;
  const Tensor partials{sums_[0], {chunks_.count, 1, 1, dy_.shape.c}, sums_.stride()};
  context_.rows.pointwise_backward(partials, {}, Activation::identity, dbias_);
}

}  // namespace trainctl::cpu
