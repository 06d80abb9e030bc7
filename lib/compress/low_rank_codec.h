#pragma once

#include "lib/compress/codec.h"
#include "lib/compress/placement.h"

namespace trainctl {

/// PowerSGD: one step of power iteration a training step, with error feedback.
std::unique_ptr<Codec> make_low_rank_codec(const CodecConfig& config, Memory& memory,
                                           const std::vector<Bucket>& buckets);

/// A bucket's op, in its first phase.
op::LowRank low_rank_op(const CodecConfig& config, const Bucket& bucket, Placement& placement);

/// Gram-Schmidt on consecutive vectors of `length`. One that depends on those before it becomes zero.
void orthonormalize(std::span<float> vectors, int length);

}  // namespace trainctl
