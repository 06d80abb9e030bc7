#pragma once

#include "lib/training/checkpoint/weights.h"

namespace trainctl {

/// The content of an .onnx file, from `images` on the 0-255 scale to `logits` and `probabilities`.
std::string as_onnx(const TrainedModel& model);

/// In words, how a photo becomes the model's input.
std::string preparation_of(const ModelCard& card);

}  // namespace trainctl
