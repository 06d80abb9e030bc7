#pragma once

#include <string_view>

#include "lib/base/os/files.h"

// Weights by their name on Hugging Face's hub.
namespace trainctl {

constexpr std::string_view kHubPrefix = "hf:";
inline bool names_hub_model(std::string_view weights) { return weights.starts_with(kHubPrefix); }

/// Given hf:OWNER/NAME or hf:OWNER/NAME@REVISION, returns the model's folder in the cache. The first call
/// downloads it, and goes on where an earlier one was cut off.
fs::path fetch_hub_model(std::string_view name);

}  // namespace trainctl
