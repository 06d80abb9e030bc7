#pragma once

#include <cmath>
#include <cstring>

#include "lib/base/core/random.h"
#include "lib/base/core/shape.h"
#include "lib/engine/math/types.h"

// The element formulas over plain floats, and those that only ever run on one value at a time.
namespace trainctl::math {

TRAINCTL_HD inline float Constant(float /*like*/, float value) { return value; }
TRAINCTL_HD inline float IfThenElse(bool condition, float yes, float no) { return condition ? yes : no; }
TRAINCTL_HD inline float Min(float a, float b) { return a < b ? a : b; }
TRAINCTL_HD inline float Max(float a, float b) { return a > b ? a : b; }
TRAINCTL_HD inline float Sqrt(float x) { return sqrtf(x); }

// A GPU divides exactly only by a routine of many instructions. Quotient may be two units off in the last
// place there, and takes divisors below 2^126. Neither is for a formula whose bits the host must repeat.
#ifdef __CUDA_ARCH__
TRAINCTL_HD inline float MulAdd(float a, float b, float c) { return fmaf(a, b, c); }
TRAINCTL_HD inline float Quotient(float a, float b) { return __fdividef(a, b); }
#else
TRAINCTL_HD inline float MulAdd(float a, float b, float c) { return a * b + c; }
TRAINCTL_HD inline float Quotient(float a, float b) { return a / b; }
#endif

#include "lib/engine/math/formulas.inc"

/// Moves one channel's running statistics towards the mean over groups of `count` values each.
TRAINCTL_HD inline void track_statistics(const float* mean, const float* variance, int groups, int stride,
                                         int64_t count, float keep, float share, float& running_mean,
                                         float& running_variance) {
  double mean_sum = 0;
  double variance_sum = 0;
  for (int64_t group = 0; group < groups; ++group) {
    mean_sum += mean[group * stride];
    variance_sum += variance[group * stride];
  }
  const double unbias = count > 1 ? static_cast<double>(count) / static_cast<double>(count - 1) : 1.0;
  running_mean = keep * running_mean + share * static_cast<float>(mean_sum / groups);
  running_variance = keep * running_variance + share * static_cast<float>(variance_sum * unbias / groups);
}

/// Turns one group's sums of dy and of dy (x - mean) into BatchNorm's gradients for a channel.
TRAINCTL_HD inline void finish_norm_sums(double sum, double product, int64_t count, float variance,
                                         float epsilon, bool first_group, float& mean_dy, float& slope,
                                         float& dgamma, float& dbeta) {
  const double inverse = inverse_deviation(variance, epsilon);
  mean_dy = static_cast<float>(sum / static_cast<double>(count));
  slope = static_cast<float>(product * inverse * inverse / static_cast<double>(count));
  dgamma = (first_group ? 0.0F : dgamma) + static_cast<float>(product * inverse);
  dbeta = (first_group ? 0.0F : dbeta) + static_cast<float>(sum);
}

/// The edge itself is not repeated. A shift is shorter than the image.
TRAINCTL_HD inline int reflected(int place, int size) {
  return place < 0 ? -place : place < size ? place : 2 * size - 2 - place;
}

/// The image's pixel that its shift and mirroring bring to a place, or null for the black border.
TRAINCTL_HD inline const uint8_t* shifted_pixel(const uint8_t* image, const Shape& shape,
                                                const ExampleInfo& info, int y, int x) {
  int source_y = y + info.shift_y;
  int source_x = (info.mirror != 0 ? shape.w - 1 - x : x) + info.shift_x;
  if (info.reflects != 0) {
    source_y = reflected(source_y, shape.h);
    source_x = reflected(source_x, shape.w);
  }
  const bool inside = source_y >= 0 && source_y < shape.h && source_x >= 0 && source_x < shape.w;
  return inside ? &image[(source_y * shape.w + source_x) * shape.c] : nullptr;
}

TRAINCTL_HD inline float standardized(float level, const PixelStatistics& statistics, int channel) {
  return (level - statistics.mean[channel]) / statistics.deviation[channel];
}

/// One value of the cropped, mirrored and normalized image.
TRAINCTL_HD inline float augmented(const uint8_t* image, const Shape& shape, const ExampleInfo& info,
                                   const PixelStatistics& statistics, int y, int x, int channel) {
  const uint8_t* pixel = shifted_pixel(image, shape, info, y, x);
  return standardized(pixel != nullptr ? static_cast<float>(pixel[channel]) : 0, statistics, channel);
}

/// 0 for a dropped element of an example, else the factor that keeps the mean.
TRAINCTL_HD inline float dropout_factor(const ExampleInfo& info, int layer, int64_t element, float rate) {
  const float draw = Random(info.dropout_key + static_cast<uint64_t>(layer)).uniform_at(element);
  // A product, since a branch on a random draw is mispredicted half of the time.
  return static_cast<float>(draw >= rate) * (1.0F / (1.0F - rate));
}

/// Whether a class beats the label. A tie goes to the first class, as in argmax. A NaN is never right.
TRAINCTL_HD inline bool is_ahead(int c, float logit, int label, float labelled) {
  return !(c < label ? logit < labelled : logit <= labelled);
}

/// The target of PyTorch's cross-entropy with class weights and label smoothing, for an example that may be
/// a mix of two classes.
struct LossTarget {
  const float* weights;  ///< Null: all are 1.
  int partner;
  float at_label, at_partner, spread;
  float total;  ///< Over all classes.

  TRAINCTL_HD LossTarget(const float* class_weights, float mean_weight, int classes, float smoothing,
                         const ExampleInfo& example)
      : weights(class_weights),
        partner(example.partner_label),
        at_label(example.loss_scale * (1 - smoothing) * weight(example.label < 0 ? 0 : example.label) *
                 (1 - example.partner_share)),
        at_partner(example.loss_scale * (1 - smoothing) * weight(partner) * example.partner_share),
        spread(example.loss_scale * smoothing / static_cast<float>(classes)),
        total(weights == nullptr ? 1 : at_label + at_partner + example.loss_scale * smoothing * mean_weight) {
  }

  TRAINCTL_HD float weight(int c) const { return weights == nullptr ? 1 : weights[c]; }
};

/// The rule whose `gradient_scale` also shortens the mean gradient, as PyTorch's clip_grad_norm_ does.
TRAINCTL_HD inline UpdateRule with_norm_clipped(UpdateRule rule, const StepControl& step) {
  constexpr float kEpsilon = 1e-6F;
  const float norm = sqrtf(step.gradient_squares) * rule.gradient_scale + kEpsilon;
  if (rule.clip_norm > 0 && norm > rule.clip_norm) rule.gradient_scale *= rule.clip_norm / norm;
  return rule;
}

/// One step of a moving average. An average that equals the value keeps its bits.
TRAINCTL_HD inline float moved_average(float average, float value, float share) {
  return average + share * (value - average);
}

/// What Muon multiplies its direction and the weights by, from their sums of squares.
TRAINCTL_HD inline float muon_direction_scale(double squares, const UpdateRule& rule) {
  return static_cast<float>(1 / (sqrt(squares) + kMuonEpsilon * rule.gradient_scale));
}
TRAINCTL_HD inline float muon_weight_scale(double squares, int rows) {
  return squares > 0 ? static_cast<float>(sqrt(rows / squares)) : 0;
}

/// Where a tensor's residuals are cut, and what a sign is worth.
struct Level {
  float threshold;
  float value;
};

/// `shared` is the sum over workers of the tensor's statistic in the step before.
TRAINCTL_HD inline Level level_of(const Quantizer& quantizer, float shared) {
  if (!quantizer.automatic) return {quantizer.threshold, quantizer.bits == 1 ? 1.0F : quantizer.threshold};
  const float mean = shared / static_cast<float>(quantizer.workers);
  return quantizer.bits == 1 ? Level{0, mean} : Level{mean, 2 * mean};
}

/// The level to decode with. Codes cannot carry a NaN, so a non-finite statistic brings it back.
TRAINCTL_HD inline float decoding_level(const Quantizer& quantizer, float shared_before, float shared_now) {
  return level_of(quantizer, shared_before).value + 0.0F * shared_now;
}

/// From the sum of statistic_term. Signs of the mean magnitude always leave less than they were given.
TRAINCTL_HD inline float tensor_statistic(const Quantizer& quantizer, double term_sum, int64_t count) {
  const auto mean = static_cast<float>(term_sum / static_cast<double>(count));
  return quantizer.takes_rms ? sqrtf(mean) : mean;
}

/// Where the code of element `index` sits in a little-endian word: first element in a byte's top bits.
TRAINCTL_HD constexpr int code_shift(int bits, int index) { return (bits * index) ^ (8 - bits); }

TRAINCTL_HD inline uint32_t code_of(int bits, float sign) {
  if (bits == 1) return sign > 0 ? 1 : 0;
  return sign > 0 ? 3 : sign < 0 ? 2 : 0;
}

/// What makes a vector one long, from its lengths before and after its overlap with others was taken out.
/// For a dependent one, of which only float32's rounding is left, it is 0. As a factor, that keeps a NaN.
TRAINCTL_HD inline double unit_scale(double before, double after) {
  return after > 1e-6 * before ? 1 / after : 0;
}

/// Orders floats by magnitude, with infinity and NaN above all others.
TRAINCTL_HD inline uint32_t magnitude_key(float value) {
  uint32_t bits = 0;
  memcpy(&bits, &value, sizeof(bits));
  return bits & 0x7fffffff;
}

/// Rounds to nearest, with ties to even.
TRAINCTL_HD inline uint16_t to_bfloat16(float value) {
  uint32_t bits = 0;
  memcpy(&bits, &value, sizeof(bits));
  // Rounding a NaN could carry into its sign, and leave a zero.
  return static_cast<uint16_t>(value != value ? 0x7fc0 : (bits + 0x7fff + ((bits >> 16) & 1)) >> 16);
}

TRAINCTL_HD inline float from_bfloat16(uint16_t half) {
  const uint32_t bits = uint32_t{half} << 16;
  float value = 0;
  memcpy(&value, &bits, sizeof(value));
  return value;
}

}  // namespace trainctl::math
