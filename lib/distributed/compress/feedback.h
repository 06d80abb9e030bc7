#pragma once

#include "lib/distributed/compress/codec.h"

namespace trainctl {

/// What is the same for every codec's residuals: it declares them, measures the error that they hold after
/// each step, and then lets them fade by --gc-feedback.
std::unique_ptr<Codec> watch_feedback(std::unique_ptr<Codec> codec, const CodecConfig& config, Memory& memory,
                                      const std::vector<Bucket>& buckets);

/// Fades a residual that whoever sums keeps on the host, bit for bit as watch_feedback does on a device.
void fade(std::span<float> residuals, double feedback);

}  // namespace trainctl
