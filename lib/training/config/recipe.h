#pragma once

#include "lib/training/config/facts.h"
#include "lib/training/config/run_config.h"

namespace trainctl {

/// Keys and values, in the order in which they are printed.
using RecipeFlags = std::vector<std::pair<std::string, std::string>>;

/// The nearest global batch that the layout can split, and that the examples fill if any does.
int fitting_batch(int64_t wanted, const RunConfig& config, const Settings& given, int64_t examples);
/// Whether a flag asks for a step schedule.
bool gives_steps(const Settings& given);

struct DataDefaults {
  std::string of_recipe;  ///< As flags.
  std::vector<std::string> notices;
};

/// Whether these flags could lead to a recipe that chooses the batch.
bool may_get_a_batch(const Settings& given);
/// Whether they could lead to one that chooses the precision.
bool may_get_a_precision(const Settings& given, const RunConfig& config);

/// Adds a recipe's flags, which follow from the data. `config` has the model and the devices of `given`
/// alone.
DataDefaults add_recipe(Settings& given, const RunConfig& config, const Facts& facts);
/// Where nothing has chosen the batch and the images are too few for the usual one. Returns a notice.
std::optional<std::string> shrink_batch(Settings& given, const RunConfig& config, const DataSummary& data);

}  // namespace trainctl
