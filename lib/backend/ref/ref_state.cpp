#include <algorithm>
#include <cmath>

#include "lib/backend/ref/ref_ops.h"

// The ops over flat buffers: the optimizers and the codecs.
namespace trainctl::ref {
namespace {

/// The bit at `index` of a stream whose first bit is the top bit of its first byte.
int bit_at(const uint8_t* stream, int64_t index) { return (stream[index / 8] >> (7 - index % 8)) & 1; }
void set_bit(uint8_t* stream, int64_t index) {
  stream[index / 8] |= static_cast<uint8_t>(0x80 >> (index % 8));
}

float threshold_of(const Quantizer& quantizer, const float* levels, const op::CodedTensor& tensor) {
  if (!quantizer.automatic) return quantizer.threshold;
  return quantizer.bits == 1 ? 0 : levels[tensor.statistic] / static_cast<float>(quantizer.workers);
}

float level_of(const Quantizer& quantizer, const float* levels, const op::CodedTensor& tensor) {
  if (!quantizer.automatic) return quantizer.bits == 1 ? 1 : quantizer.threshold;
  return static_cast<float>(quantizer.bits) *
         (levels[tensor.statistic] / static_cast<float>(quantizer.workers));
}

/// Writes the code of `e` and returns what it stands for.
float quantize(int bits, float e, float threshold, float level, uint8_t* codes, int64_t element) {
  if (bits == 1) {
    if (e > threshold) set_bit(codes, element);
    return e > threshold ? level : -level;
  }
  if (!(std::abs(e) >= threshold)) return 0;
  set_bit(codes, 2 * element);
  if (e >= threshold) set_bit(codes, 2 * element + 1);
  return e >= threshold ? level : -level;
}

}  // namespace

void run(const op::Update& op, const Memory& memory) {
  const StepControl control = *memory.at<StepControl>(op.control);
  int32_t& first_bad_step = *memory.at<int32_t>(op.first_bad_step);
  const double lr = control.rate;
  const double mom = op.rule.momentum;
  for (const op::Slice& slice : op.slices) {
    for (int64_t i = slice.offset; i < slice.offset + slice.count; ++i) {
      double w = memory.at(op.weights)[i];
      double m = memory.at(op.first_moment)[i];
      double g = double{memory.at(op.gradients)[i]} * op.rule.gradient_scale;
      if (!std::isfinite(g) && first_bad_step == 0) first_bad_step = control.step;
      if (op.rule.clip > 0) g = std::clamp<double>(g, -op.rule.clip, op.rule.clip);
      if (slice.decays) g += op.rule.decay * w;
      if (op.rule.kind == OptimizerKind::adam) {
        float& v = memory.at(op.second_moment)[i];
        m = 0.9 * m + 0.1 * g;
        v = static_cast<float>(0.999 * v + 0.001 * g * g);
        w -= lr * m / (std::sqrt(v) + 1e-8);
      } else if (op.rule.kind == OptimizerKind::signum) {
        m = mom * m - (1 - mom) * g;
        w += m == 0 ? 0 : std::copysign(lr, m);
      } else {
        m = mom * m - lr * g;
        w += op.rule.kind == OptimizerKind::nag ? mom * m - lr * g : m;
      }
      memory.at(op.weights)[i] = static_cast<float>(w);
      memory.at(op.first_moment)[i] = static_cast<float>(m);
    }
  }
}

void run(const op::Encode& op, const Memory& memory) {
  const Quantizer& quantizer = op.quantizer;
  auto* codes = memory.at<uint8_t>(op.codes);
  float* floats = memory.at(op.floats);
  if (op.codes && !op.measure_only) std::fill_n(codes, op.codes.extent(), 0);
  for (const op::CodedTensor& tensor : op.tensors) {
    double magnitudes = 0;
    double squares = 0;
    for (int64_t i = 0; i < tensor.count; ++i) {
      float sent = memory.at(op.gradients)[tensor.offset + i];
      if (op.velocity) {
        float& velocity = memory.at(op.velocity)[tensor.offset + i];
        sent += quantizer.momentum * velocity;
        if (!op.measure_only) velocity = sent;
      }
      if (tensor.plain) {
        if (!op.measure_only) floats[tensor.position + i] = sent;
        continue;
      }
      float& residual = memory.at(op.residuals)[tensor.offset + i];
      const float e = residual + sent;
      magnitudes += std::abs(e);
      squares += double{e} * e;
      if (op.measure_only) continue;
      const float* levels = memory.at(op.levels);
      residual =
          e - quantize(quantizer.bits, e, threshold_of(quantizer, levels, tensor),
                       level_of(quantizer, levels, tensor), codes, tensor.position * kWordElements + i);
    }
    if (tensor.plain) continue;
    const auto count = static_cast<double>(tensor.count);
    floats[tensor.statistic] =
        static_cast<float>(quantizer.bits == 1 ? std::sqrt(squares / count) : magnitudes / count);
  }
}

void run(const op::Decode& op, const Memory& memory) {
  const Quantizer& quantizer = op.quantizer;
  const float* floats = memory.at(op.floats);
  const auto planes = static_cast<int>(std::ceil(std::log2(quantizer.bits * quantizer.workers + 1)));
  for (const op::CodedTensor& tensor : op.tensors) {
    float* gradient = memory.at(op.gradients) + tensor.offset;
    if (tensor.plain) {
      std::copy_n(floats + tensor.position, tensor.count, gradient);
      continue;
    }
    const float level =
        std::isfinite(floats[tensor.statistic]) ? level_of(quantizer, memory.at(op.levels), tensor) : NAN;
    for (int64_t i = 0; i < tensor.count; ++i) {
      const int64_t word = tensor.position + i / kWordElements;
      int count = op.full ? static_cast<int>(memory.at(op.counts)[tensor.position * kWordElements + i]) : 0;
      for (int plane = 0; !op.full && plane < planes; ++plane) {
        count +=
            bit_at(memory.at<uint8_t>(op.counts), (word * planes + plane) * kWordElements + i % kWordElements)
            << plane;
      }
      const int ups_minus_downs =
          quantizer.bits == 1 ? count - (quantizer.workers - count) : count - quantizer.workers;
      gradient[i] = static_cast<float>(ups_minus_downs) * level;
    }
  }
}

}  // namespace trainctl::ref
