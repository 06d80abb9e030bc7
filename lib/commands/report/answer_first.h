#pragma once

#include "lib/commands/report/compare.h"
#include "lib/commands/report/timing.h"
#include "lib/commands/report/verdict.h"

namespace trainctl {

/// How a column does against its baseline.
struct Standing {
  Ratio speedup;
  std::optional<Verdict> accuracy;  ///< Nothing for a baseline, or where the runs have not come equally far.

  /// Such as "is 1.80 times as fast as BASELINE", or "" where the times are unknown.
  std::string speed_clause(const std::string& baseline) const;
};

/// Where codecs are compared: for each link, whether compression paid, why, what it cost and what to try
/// next. Otherwise: which configuration is fastest, and which is most accurate. `standings` has one for each
/// column.
std::vector<std::string> answer_of(const Comparison& comparison, const std::vector<Standing>& standings);

}  // namespace trainctl
