#pragma once

#include "lib/config/facts.h"
#include "lib/config/run_config.h"

namespace trainctl {

struct DataDefaults {
  std::string of_recipe;  ///< As flags.
  std::vector<std::string> notices;
};

/// Adds the defaults that follow from the data: a recipe's flags, and a smaller batch for few images.
/// `config` has the model and the layout of `given` alone.
DataDefaults add_data_defaults(Settings& given, const RunConfig& config, const Facts& facts);

}  // namespace trainctl
