#pragma once

#include "lib/distributed/compress/codec.h"
#include "lib/distributed/kvstore/step_model.h"

namespace trainctl {

/// The bytes that each round of the codec sends for the bucket. Every time in the result is infinite.
std::vector<RoundCost> bytes_of_rounds(const CodecConfig& codec, const Bucket& bucket);

/// Times a codec, and the adding of its payloads, on the gradients in `source`. Compute and update times are
/// left at zero.
StepCost time_codec(const CodecConfig& codec, int servers, const Memory& source,
                    const std::vector<Bucket>& buckets);

}  // namespace trainctl
