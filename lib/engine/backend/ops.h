#pragma once

#include <algorithm>
#include <optional>
#include <variant>
#include <vector>

#include "lib/engine/backend/tensor_ops.h"
#include "lib/engine/backend/view.h"
#include "lib/engine/math/types.h"

// Everything that a device can be asked to do, as plain data. An empty View switches its part of an op off.
// Gradients are those of the loss summed, not averaged, over the batch. Only a Target with tensor cores gets
// bfloat16 views, and only for activations, their gradients and filters.
namespace trainctl::op {

/// Crops, mirrors and normalizes 8-bit images. Any channels of y past the image's become zero.
struct Augment {
  View images, examples, y;
  PixelStatistics statistics;
};

/// y = activation(x + bias + addend). Also serves as a copy and a sum; y may be x or the addend. For tensor
/// cores y may have more channels than x, here and in Normalize, and those become zero.
struct Pointwise {
  View x, bias, addend, y;
  Activation activation = Activation::identity;
};

/// Multiplies dy in place by the activation's slope at `at`, if that is given, then sums it into dbias.
struct PointwiseBackward {
  View dy, at, dbias;
  Activation activation = Activation::relu;
};

/// Mean and biased variance of each channel over each group of examples; both are {groups, 1, 1, channels}.
struct Moments {
  View x, mean, variance;
  View addend;  ///< Is first added to x, in place. A fusing Target does that in the convolution instead.
};

/// BatchNorm's operands: batch moments in training, running statistics in inference.
struct Norm {
  View mean, variance, gamma, beta;
  float epsilon = kNormEpsilon;

  int groups() const { return mean.shape.n; }
};

/// y = activation(norm(x) + addend).
struct Normalize {
  View x;
  Norm norm;
  View addend, y;
  Activation activation = Activation::identity;
};

/// The reductions of BatchNorm's backward pass. dy first passes the activation of norm(x).
/// mean_dy and slope are shaped like the moments, and are the operands of norm_input_gradient.
struct NormSums {
  View dy, x;
  Norm norm;
  Activation activation = Activation::identity;
  View mean_dy, slope, dgamma, dbeta;
  View mask;  ///< First, dy is zeroed in place where this is zero.
};

struct NormBackward {
  View dy, x;
  Norm norm;
  Activation activation = Activation::identity;
  View mean_dy, slope, dx;
  bool accumulate = false;
};

/// The gradient that reaches x through its moments: dx -= offset + (x - mean) slope. It is affine in x, so
/// the shares of all BatchNorms that read a tensor add up in `offset` and `slope`, and cost one pass
/// together.
struct NormCorrection {
  View x, mean, offset, slope, dx;
};

/// Where the gradient of activation(norm(x)) goes, besides the part of dx that does not pass through the
/// moments. The rest of dx is left to a NormCorrection.
struct ThroughNorm {
  Norm norm;
  View offset, slope, dgamma, dbeta;
  bool accumulate_correction = false;
  bool accumulate_parameters = false;
  Activation activation = Activation::relu;  ///< Any other is only for a Target that fuses.
};

/// That in one pass, for a Target whose convolutions do not do it.
struct NormDirect {
  View dy, x, dx;
  ThroughNorm through;
  bool accumulate = false;
};

/// For every BatchNorm in one launch: running = keep * running + share * (the mean over groups).
struct TrackStatistics {
  struct Entry {
    View mean, variance, running_mean, running_variance;
    int64_t count = 0;  ///< Values of a channel in a group.
  };
  std::vector<Entry> entries;
  float keep = 1 - kNormMomentum;
  float share = kNormMomentum;
};

/// Filters and a bias that do the work of a convolution followed by an inference BatchNorm.
struct FoldNorm {
  View weights, bias;
  Norm norm;
  View folded_weights, folded_bias;
};

/// Copies filters, or their gradients, to another type and number of channels. What `from` lacks becomes
/// zero.
struct Recast {
  struct Entry {
    View from, to;
  };
  std::vector<Entry> entries;
};

/// Mean pooling has no padding. `argmax` keeps the winning tap of max pooling, one byte an output.
struct PoolForward {
  View x, y, argmax;
  Window window;
  PoolKind kind = PoolKind::max;
};

struct PoolBackward {
  View dy, argmax, dx;
  Window window;
  PoolKind kind = PoolKind::max;
  bool accumulate = false;
};

/// All after `window` is only for a Target that fuses.
struct ConvForward {
  View x, weights, y;
  Window window;
  std::optional<Norm> input_norm;
  std::optional<Pointwise> finish;  ///< In place on y.
  std::optional<Moments> moments;   ///< Of y, or of the pool's.
  /// The factors of each product are rounded to bfloat16: x and the filters, or what a back end makes of
  /// them.
  bool rounds = false;
  /// The input is this of input_norm(x), or without a norm of x, and is never stored.
  Activation input_activation = Activation::identity;
  std::optional<PoolForward> pool;  ///< Of y, which then has only a shape. Not with `finish`.
  bool is_depthwise = false;        ///< The weights are then those of a Depthwise.
};

/// Both gradients of a convolution in one pass. For a Target that does not fuse, the planner splits it into
/// the next two ops.
struct ConvBackward {
  std::optional<NormCorrection> correction;  ///< First, in place on dy.
  std::optional<PointwiseBackward> mask;     ///< Next, in place on dy.
  View x, weights, dy, dweights, dx;
  Window window;
  bool accumulate = false;
  bool rounds = false;
  std::optional<ThroughNorm> through;  ///< The input was activation(norm(x)).
  /// One of these may make dy, which then has only a shape. A correction comes before that, and there is no
  /// mask.
  std::optional<PoolBackward> unpool;
  std::optional<NormBackward> output_norm;
  /// The input was this of x, with no norm. dx is then the gradient of x, and is not accumulated.
  Activation input_activation = Activation::identity;
  bool is_depthwise = false;
};

inline ConvForward as_convolution(const Depthwise& op) {
  return {.x = op.x, .weights = op.weights, .y = op.y, .window = op.window, .is_depthwise = true};
}

inline ConvBackward as_convolution(const DepthwiseBackward& op) {
  return {.x = op.x,
          .weights = op.weights,
          .dy = op.dy,
          .dweights = op.dweights,
          .dx = op.dx,
          .window = op.window,
          .accumulate = op.accumulate,
          .is_depthwise = true};
}

struct ConvBackwardData {
  View dy, weights, dx;
  Window window;
  bool accumulate = false;
};

struct ConvBackwardWeights {
  View x, dy, dweights;
  Window window;
};

/// The mask is a function of the example and the layer, so the same op runs forward and backward.
struct Dropout {
  View x, examples, y;
  float rate = 0;
  int layer = 0;
  bool accumulate = false;
  float factor = 1;  ///< Of all that is kept. At a rate of 0 the op only scales.
};

/// Softmax cross-entropy. Adds to the Metrics at `metrics`.
struct Loss {
  View logits, examples, dlogits, metrics;
  float smoothing = 0;
  int top_k = 1;
  std::vector<float> class_weights;  ///< With these, each example's `loss_scale` applies too.
  View tallies;                      ///< A ClassTally for each class, which it adds to.

  float mean_weight() const {
    double sum = 0;
    for (const float weight : class_weights) sum += weight;
    return static_cast<float>(sum / logits.shape.c);
  }
};

/// One tensor within a flat range, in elements from the range's start.
struct Slice {
  int64_t offset = 0;
  int64_t count = 0;
  bool decays = false;  ///< As its model says.
  int rows = 1;         ///< As a matrix: its output channels, or 1 for a vector.
};

/// A slice that an optimizer updates, with the rule of its group of parameters.
struct Updated {
  int64_t offset = 0;
  int64_t count = 0;
  GroupRule group;
  int rows = 1;

  int short_side() const { return static_cast<int>(std::min<int64_t>(rows, count / rows)); }
};

/// An optimizer step. A non-finite gradient puts the step's number in `first_bad_step`, if that is still 0.
struct Update {
  View weights, gradients, first_moment, second_moment, control, first_bad_step;
  UpdateRule rule;
  std::vector<Updated> slices;
};

/// Muon's step on each slice, as a matrix. Its Nesterov direction is scaled to a norm of 1 and
/// orthogonalized. The weights are scaled to a norm of sqrt(rows), and take a step of that.
struct Muon {
  View weights, gradients, first_moment, control, first_bad_step;
  UpdateRule rule;
  std::vector<Updated> slices;
};

/// An optimizer step on a matrix whose gradient is zero but in some rows. `index` holds 32-bit numbers: how
/// many rows are listed; from `rows_at`, those rows, ascending; from `starts_at`, where each one's sources
/// begin, and the last one's end; from `sources_at`, the rows of `values` that add up to its gradient.
struct RowUpdate {
  View weights, first_moment, second_moment, values, index, control, first_bad_step;
  UpdateRule rule;
  bool lazy = true;  ///< Leaves the other rows alone.

  int64_t rows_at() const { return 1; }
  int64_t starts_at() const { return rows_at() + values.shape.n; }
  int64_t sources_at() const { return starts_at() + values.shape.n + 1; }
  int64_t index_length() const { return sources_at() + values.shape.n; }
};

/// Applies each IdleEffect of `effects` to its row of a matrix. No row is listed twice.
struct CatchUpRows {
  View weights, first_moment, second_moment, effects;
  OptimizerKind kind = OptimizerKind::sgd;

  int count() const { return static_cast<int>(effects.extent() / sizeof(IdleEffect)); }
};

/// Row i of `rows` becomes row `index[i]` of the table. The index holds 32-bit numbers.
struct GatherRows {
  View table, index, rows;
};

/// One tensor of a bucket and its place in the messages.
struct CodedTensor {
  int64_t offset = 0;
  int64_t count = 0;
  bool plain = false;  ///< It travels as floats.
  /// Its first float if plain, else its first word of codes.
  int64_t position = 0;
  /// Unless plain: the index of its statistic, among the floats and among the levels.
  int64_t statistic = 0;
};

/// Adds the gradient to the residual and quantizes it. `velocity` is there if momentum comes first.
struct Encode {
  View gradients, residuals, velocity, levels, codes, floats;
  Quantizer quantizer;
  bool measure_only = false;  ///< Writes the statistics and nothing else.
  std::vector<CodedTensor> tensors;
};

/// Turns the summed codes and floats into the summed gradient. For each word of elements, `counts` holds
/// count_bits() bit planes, lowest first, or with `full` a float for each element.
struct Decode {
  View counts, floats, levels, gradients;
  Quantizer quantizer;
  bool full = false;
  std::vector<CodedTensor> tensors;
};

/// Counts the workers' codes, each worker's a row of `codes`, into the form that Decode takes. This and
/// the other ops that add payloads are for devices that add among themselves, which the CPU's do not.
struct CountCodes {
  View codes, counts;
  Quantizer quantizer;
  bool full = false;
};

/// Adds the values of the workers' codes to the residual, and quantizes each block of that as one worker's
/// counts. A block's `position` counts from the first word of `codes`, and its `statistic` is its tensor's.
struct Requantize {
  static constexpr int kBlockElements = 2048;  ///< At most.

  View codes, levels, statistics, residuals;
  View counts, block_statistics;
  Quantizer quantizer;
  std::vector<CodedTensor> blocks;
};

/// A tensor M of rows x columns, approximated as P' Q. P is rank x rows, and Q is rank x columns.
struct FactoredTensor {
  int64_t offset = 0;
  int64_t count = 0;
  int rows = 1;
  int rank = 0;       ///< 0: it travels whole, in P's place.
  int64_t left = 0;   ///< Where P starts.
  int64_t right = 0;  ///< Where Q starts.

  TRAINCTL_HD int columns() const { return static_cast<int>(count / rows); }
};

/// One phase of PowerSGD. Between them, the residuals hold M.
struct LowRank {
  enum class Phase {
    left,            ///< Adds the gradient to the residual, and P = `factors` M'.
    orthonormalize,  ///< P's rows, in order. One that depends on those before it becomes zero.
    right,           ///< Q = P M.
    /// P' Q leaves the residual, while Q is still the worker's own. The mean of all workers' would leave
    /// their differences there for ever. The gradient holds it meanwhile.
    subtract,
    /// The gradient is P' Q. `share` of Q is the next `factors`, except where it is zero: after a zero
    /// gradient the tensor could otherwise never be sent again.
    expand,
  };
  Phase phase = Phase::left;
  View gradients, residuals, left, right, factors;
  float share = 1;
  std::vector<FactoredTensor> tensors;
};

/// Adds the gradient to the residual, through `velocity` if there is one, and moves its largest magnitudes
/// to `entries`, in the order of their indices. Of equal ones, the first are taken.
struct SelectLargest {
  View gradients, residuals, velocity, entries;
  float momentum = 0;

  int wanted() const { return static_cast<int>(entries.extent() / sizeof(SparseEntry)); }
};

/// The gradient becomes the first `count` entries, whose indices differ, and zero elsewhere.
struct Scatter {
  View count, entries, gradients;
};

/// The gradient becomes the sum, in order, of the workers' entries, each worker's a row of `entries`.
struct AddEntries {
  View entries, gradients;
};

/// Adds the values to the residuals, and moves those to `codes` as far as the type holds them. int8 draws for
/// element i from the Random whose key is at `key`, at `first_index` + i.
struct Narrow {
  View values, residuals, key, codes;
  NarrowType type = NarrowType::float16;
  int64_t first_index = 0;
};

/// The values become the sum, in order, of what each row of `codes` stands for.
struct Widen {
  View codes, values;
  NarrowType type = NarrowType::float16;
};

/// The sum of the squares of x + momentum velocity + residuals, which are vectors.
struct SumSquares {
  View x, velocity, residuals, sum;
  float momentum = 0;
};

/// y = x - subtrahend, which are vectors. y may be either.
struct Subtract {
  View x, subtrahend, y;
};

/// average += share (x - average), which are vectors. An empty x is zero.
struct MoveAverage {
  View x, average;
  float share = 0;
};

}  // namespace trainctl::op

namespace trainctl {

using Op =
    std::variant<op::Augment, op::Pointwise, op::PointwiseBackward, op::Moments, op::Normalize, op::NormSums,
                 op::NormBackward, op::TrackStatistics, op::FoldNorm, op::ConvForward, op::ConvBackwardData,
                 op::ConvBackwardWeights, op::PoolForward, op::PoolBackward, op::Dropout, op::Loss,
                 op::Update, op::Encode, op::Decode, op::LowRank, op::SelectLargest, op::Scatter,
                 op::NormCorrection, op::Recast, op::ConvBackward, op::RowUpdate, op::NormDirect,
                 op::CountCodes, op::Requantize, op::AddEntries, op::Muon, op::Narrow, op::Widen,
                 op::SumSquares, op::Subtract, op::MoveAverage, op::GatherRows, op::CatchUpRows, op::Fill,
                 op::Map, op::Combine, op::Gather, op::MatMul, op::Softmax, op::SoftmaxBackward,
                 op::LayerNorm, op::LayerNormBackward, op::Depthwise, op::DepthwiseBackward>;

}  // namespace trainctl
