#include <bit>

#include "lib/base/core/random.h"
#include "lib/engine/backend/ref/ref_ops.h"

namespace trainctl::ref {
namespace {

constexpr int64_t kBlock = 256;
constexpr int64_t kBlockBytes = sizeof(float) + kBlock;

uint16_t float16_of(float value) {
  if (std::isnan(value)) return 0x7e00;
  const int sign = value < 0 ? 0x8000 : 0;
  if (std::isinf(value)) return sign | 0x7c00;
  const double size = std::min(std::abs(value), 65504.0F);
  const int exponent = size == 0 ? -14 : std::max(-14, std::ilogb(size));
  // A mantissa that rounds up to 2 carries into the exponent.
  return sign | ((exponent + 14) * 1024 + static_cast<int>(std::nearbyint(std::ldexp(size, 10 - exponent))));
}

float value_at(NarrowType type, const uint8_t* codes, int64_t i) {
  if (type == NarrowType::int8) {
    const uint8_t* block = codes + i / kBlock * kBlockBytes;
    return *reinterpret_cast<const float*>(block) *
           static_cast<float>(std::bit_cast<int8_t>(block[sizeof(float) + i % kBlock]));
  }
  const uint32_t code = reinterpret_cast<const uint16_t*>(codes)[i];
  if (type == NarrowType::bfloat16) return std::bit_cast<float>(code << 16);
  const auto exponent = static_cast<int>(code / 1024 % 32);
  const auto fraction = static_cast<float>(code % 1024);
  const float size = exponent == 31  ? (fraction == 0 ? INFINITY : NAN)
                     : exponent == 0 ? std::ldexp(fraction, -24)
                                     : std::ldexp(1024 + fraction, exponent - 25);
  return code >= 0x8000 ? -size : size;
}

void write_int8(const op::Narrow& op, const Memory& memory) {
  const float* e = memory.at(op.residuals);
  const Random random(*memory.at<uint64_t>(op.key));
  for (int64_t first = 0; first < op.values.shape.c; first += kBlock) {
    const int64_t end = std::min<int64_t>(first + kBlock, op.values.shape.c);
    auto* block = memory.at<int8_t>(op.codes) + first / kBlock * kBlockBytes;
    float largest = 0;
    for (int64_t i = first; i < end; ++i)
      largest = std::isnan(e[i]) ? NAN : std::max(largest, std::abs(e[i]));
    const float scale = *reinterpret_cast<float*>(block) = largest / 127;
    for (int64_t i = first; i < first + kBlock; ++i) {
      const float steps = i < end ? std::floor(e[i] / scale + random.uniform_at(op.first_index + i)) : 0;
      block[sizeof(float) + i - first] =
          static_cast<int8_t>(std::isnan(steps) ? 0 : std::clamp(steps, -127.0F, 127.0F));
    }
  }
}

}  // namespace

void run(const op::Narrow& op, const Memory& memory) {
  float* e = memory.at(op.residuals);
  const int count = op.values.shape.c;
  for (int i = 0; i < count; ++i) e[i] += memory.at(op.values)[i];
  if (op.type == NarrowType::int8) write_int8(op, memory);
  for (int i = 0; i < count; ++i) {
    auto* halves = memory.at<uint16_t>(op.codes);
    if (op.type == NarrowType::float16) halves[i] = float16_of(e[i]);
    if (op.type == NarrowType::bfloat16) halves[i] = std::bit_cast<uint32_t>(nearest_bfloat16(e[i])) >> 16;
    e[i] -= value_at(op.type, memory.at<uint8_t>(op.codes), i);
  }
}

void run(const op::Widen& op, const Memory& memory) {
  for (int i = 0; i < op.values.shape.c; ++i) {
    float sum = 0;
    for (int row = 0; row < op.codes.shape.n; ++row)
      sum += value_at(op.type, reinterpret_cast<const uint8_t*>(memory.tensor(op.codes).row(row)), i);
    memory.at(op.values)[i] = sum;
  }
}

void run(const op::SumSquares& op, const Memory& memory) {
  double sum = 0;
  for (int i = 0; i < op.x.shape.c; ++i) {
    const auto of = [&](const View& view) { return view ? double{memory.at(view)[i]} : 0; };
    sum += std::pow(of(op.x) + op.momentum * of(op.velocity) + of(op.residuals), 2);
  }
  *memory.at(op.sum) = static_cast<float>(sum);
}

void run(const op::Subtract& op, const Memory& memory) {
  for (int i = 0; i < op.x.shape.c; ++i)
    memory.at(op.y)[i] = memory.at(op.x)[i] - memory.at(op.subtrahend)[i];
}

void run(const op::MoveAverage& op, const Memory& memory) {
  float* average = memory.at(op.average);
  for (int i = 0; i < op.average.shape.c; ++i) {
    const double x = op.x ? memory.at(op.x)[i] : 0;
    average[i] = static_cast<float>((1.0 - op.share) * average[i] + op.share * x);
  }
}

void run(const op::GatherRows& op, const Memory& memory) {
  for (int i = 0; i < op.rows.shape.n; ++i) {
    for (int c = 0; c < op.rows.shape.c; ++c)
      memory.tensor(op.rows).row(i)[c] = memory.tensor(op.table).row(memory.at<int32_t>(op.index)[i])[c];
  }
}

}  // namespace trainctl::ref
