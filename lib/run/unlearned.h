#pragma once

#include "lib/config/facts.h"
#include "lib/config/run_config.h"
#include "lib/run/run_result.h"
#include "lib/run/tallies.h"

namespace trainctl {

/// If the last epoch gave one answer for all, or did no better than chance: that, and the likely cause.
std::optional<std::string> unlearned_warning(const RunConfig& config, const DataSummary& data,
                                             const EpochResult& last, const Tallies& tallies);

}  // namespace trainctl
