#pragma once

#include "lib/runtime/classifier.h"
#include "lib/text/flag.h"

namespace trainctl {

/// What `eval` and `predict` share, followed by `more`.
inline std::vector<Flag> inference_flags(InferenceOptions& options, bool& json, std::vector<Flag> more) {
  more.insert(more.begin(), text_flag("checkpoint", options.checkpoint, "FILE",
                                      "A safetensors file, or a run's folder for its best"));
  more.insert(more.end(), {number_flag("--batch-size", options.batch_size, {1, 1e6}, "Images a pass"),
                           number_flag("--gpus", options.gpu, {0, 1023}, "The GPU to use (none: the CPU)"),
                           number_flag("--threads", options.threads, {1, 1024}, "Threads (one a core)"),
                           switch_flag("--json", json, "Print JSON")});
  return more;
}

}  // namespace trainctl
