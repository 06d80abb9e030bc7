#pragma once

#include "lib/training/config/recipe.h"

// The recipe for trained weights. docs/reference/fine-tuning.md gives its reasons.
namespace trainctl {

constexpr const char* kRecommendedWeights = "hf:facebook/dinov2-small";

bool wants_fine_tuning(const Settings& given, const RunConfig& config, const Facts& facts);
RecipeFlags fine_tuning(const Settings& given, const RunConfig& config, const Facts& facts);

/// Gives --freeze all its one epoch, and refuses the flags that only steps would use.
void resolve_fit(RunConfig& config, const Settings& given);
/// Only a fitted classifier can be scored with no image held out.
void check_held_out_share(const RunConfig& config);

}  // namespace trainctl
