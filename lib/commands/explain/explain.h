#pragma once

#include "lib/commands/explain/answer.h"
#include "lib/distributed/comm/transport.h"
#include "lib/training/config/settings.h"
#include "lib/training/replica/hardware.h"

namespace trainctl {

/// Figures that stand in for measurements.
struct Assumptions {
  std::vector<double> bandwidths;  ///< In bytes a second. With none, the links are measured.
  std::optional<double> latency;
  std::optional<double> step_seconds;
  bool only_as_typed = false;  ///< No other codec is tried.
  std::string tensors;         ///< A safetensors file, whose shapes stand for the network.
};

/// Those of the uncompressed run. Refuses what `explain` cannot
/// answer.
Settings explained_settings(const Settings& typed, const Assumptions& assumed);

/// Plays this rank's part. With an assumed bandwidth there is one rank, which stands for every worker. Only
/// rank 0 gets findings.
std::optional<Findings> explain(const Settings& typed, const Assumptions& assumed, Transport& transport,
                                const Hardware& hardware,
                                const std::function<void(const std::string&)>& note);

}  // namespace trainctl
