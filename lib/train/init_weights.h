#pragma once

#include "lib/checkpoint/safetensors.h"
#include "lib/comm/group.h"
#include "lib/config/options.h"

namespace trainctl {

inline std::string init_weights_source(const TrainOptions& options) {
  return "--init-weights " + options.init_weights;
}

/// Rank 0 alone reads the file, and gets its tensors. All ranks take the model that it holds into their
/// options.
TensorFile read_init_weights(const Group& group, TrainOptions& options);

/// The same, outside a job.
TensorFile read_init_weights(TrainOptions& options);

}  // namespace trainctl
