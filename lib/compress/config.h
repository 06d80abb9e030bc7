#pragma once

#include <optional>

#include "lib/compress/payload.h"

namespace trainctl {

/// In the order of the table in codec.cpp.
enum class CodecKind { none, two_bit, one_bit, low_rank, sparse };

/// How the sum of 1bit or 2bit codes comes back.
enum class Pull { compact, full, requantize };

struct CodecConfig {
  CodecKind kind = CodecKind::none;
  std::optional<float> threshold;  ///< Nothing means `auto`.
  Pull pull = Pull::compact;
  int workers = 1;
  float momentum_first = 0;  ///< SGD's momentum, where it comes before the codec.

  int rank = 1;
  uint64_t seed = 0;

  double ratio = 1;
  int warmup_epochs = 0;
  int64_t steps_per_epoch = 1;

  WireFormat format() const { return {kind == CodecKind::two_bit ? 2 : 1, workers, pull == Pull::full}; }
};

/// The bytes of one round trip of a bucket, without headers. Floats go both ways.
struct RoundSize {
  size_t pushed_codes = 0;
  size_t pulled_codes = 0;
  size_t floats = 0;
  bool is_optional = false;  ///< Only a first step has it.
};

}  // namespace trainctl
