#pragma once

#include "lib/compress/config.h"
#include "lib/config/options.h"

namespace trainctl {

/// Refuses a flag of another codec, or a store that the codec cannot work with, and fills in the defaults.
void resolve_codec_flags(TrainOptions& options);

/// Needs the layout.
CodecConfig codec_config(const TrainOptions& options);

}  // namespace trainctl
