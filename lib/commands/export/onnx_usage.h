#pragma once

#include "lib/training/checkpoint/model_card.h"

namespace trainctl {

/// A Python script that gives `predict`'s answers for the photos that its arguments name, with this ONNX
/// file.
std::string onnx_usage(const ModelCard& card, const std::string& file);

}  // namespace trainctl
