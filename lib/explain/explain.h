#pragma once

#include "lib/config/options.h"
#include "lib/explain/answer.h"
#include "lib/runtime/hardware.h"

namespace trainctl {

/// Figures that stand in for measurements.
struct Assumptions {
  std::optional<double> bytes_per_second;
  std::optional<double> latency;
  std::optional<double> step_seconds;
};

/// The options of the uncompressed run, as far as the flags settle them. Refuses what `explain` cannot
/// answer.
TrainOptions explained_options(const TrainOptions& typed, const Assumptions& assumed);

/// Plays this rank's part. With an assumed bandwidth there is one rank, which stands for every worker. Only
/// rank 0 gets findings.
std::optional<Findings> explain(const TrainOptions& typed, const Assumptions& assumed, Transport& transport,
                                const Hardware& hardware,
                                const std::function<void(const std::string&)>& note);

}  // namespace trainctl
