#pragma once

#include "lib/core/table.h"
#include "lib/experiment/run_result.h"

namespace trainctl {

/// A column for each run. For each of `epochs`, that epoch's time and validation accuracy; then a summary.
Table compare_runs(const std::vector<RunResult>& runs, const std::vector<int>& epochs);

}  // namespace trainctl
