#pragma once

#include "lib/compress/codec.h"

namespace trainctl {

/// 1bit and 2bit, with error feedback.
std::unique_ptr<Codec> make_sign_codec(const CodecConfig& config, Memory& memory,
                                       const std::vector<Bucket>& buckets);

/// The ops of one bucket, and the bytes of Space::wire and Space::codec that they use up to.
struct SignCodecOps {
  op::Encode encode;
  op::Decode decode;
  size_t wire_end = 0;
  size_t state_end = 0;
};

/// Places a bucket's buffers after those of `previous`.
SignCodecOps sign_codec_ops(const CodecConfig& config, const Bucket& bucket, const SignCodecOps& previous);

}  // namespace trainctl
