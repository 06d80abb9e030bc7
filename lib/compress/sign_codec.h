#pragma once

#include "lib/compress/codec.h"
#include "lib/compress/placement.h"
#include "lib/compress/requantize.h"

namespace trainctl {

/// 1bit and 2bit, with error feedback.
std::unique_ptr<Codec> make_sign_codec(const CodecConfig& config, Memory& memory,
                                       const std::vector<Bucket>& buckets);

struct SignCodecOps {
  op::Encode encode;
  op::Decode decode;
  std::vector<Block> blocks;  ///< If the pull is requantized.
};

SignCodecOps sign_codec_ops(const CodecConfig& config, const Bucket& bucket, Placement& placement);
std::vector<RoundSize> sign_rounds(const CodecConfig& config, const Bucket& bucket);

}  // namespace trainctl
