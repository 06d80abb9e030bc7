#pragma once

#include "lib/base/text/flag.h"
#include "lib/base/text/terminal.h"
#include "lib/commands/evaluate/classifier.h"

namespace trainctl {

constexpr const char* kCheckpointHelp =
    "A file of weights, a run's folder for its best, a model's folder, or hf:OWNER/NAME";

inline TrainedModel open_checkpoint(const std::string& path) {
  TrainedModel model = read_trained_model(path);
  for (const std::string& notice : model.notices) print_note(notice);
  return model;
}

/// What `eval` and `predict` share, followed by `more`.
inline std::vector<Flag> inference_flags(InferenceOptions& options, bool& json, std::vector<Flag> more) {
  more.insert(more.begin(), text_flag("checkpoint", options.checkpoint, "FILE", kCheckpointHelp));
  more.insert(more.end(),
              {number_flag("--batch-size", options.batch_size, {1, 1e6}, "Images a pass"),
               number_flag("--tta", options.tta, {0, kMostTta},
                           "Average one view, two or six, as in train (the run's)"),
               number_or_none_flag("--gpus", options.gpu, {0, 1023}, "The GPU to use (none: the CPU)"),
               number_flag("--threads", options.threads, {1, 1024}, "Threads (one a core)"),
               switch_flag("--json", json, "Print JSON")});
  return more;
}

}  // namespace trainctl
