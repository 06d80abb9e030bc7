#pragma once

#include "lib/training/checkpoint/model_card.h"

namespace trainctl {

constexpr const char* kHubConfigFile = "config.json";
constexpr const char* kPreprocessorFile = "preprocessor_config.json";

/// Takes the preprocessing and the class names from timm's or Transformers' files in this folder, if it has
/// them. Returns a notice of what was taken, or of why nothing was.
///
/// `card` is what the tensors point to, and files that describe another network are refused. But if the
/// weights are for an `imported` network, then the files may describe any, and they alone can give a card.
std::vector<std::string> take_hub_config(std::optional<ModelCard>& card, const fs::path& folder,
                                         const std::string& imported);

}  // namespace trainctl
