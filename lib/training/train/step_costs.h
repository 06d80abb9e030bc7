#pragma once

#include "lib/distributed/kvstore/step_model.h"
#include "lib/training/train/job_site.h"

namespace trainctl {

struct CostRequest {
  std::vector<CompressionConfig> candidates;
  double latency = 0;  ///< Of the real link.
  double seconds_of_steps = 0;
  /// Stands in for the step's measured time. The worker's other work is taken to speed up as much.
  std::optional<double> step_seconds;
};

struct StepCosts {
  std::string device;
  int timed_batch = 0;
  double step_seconds = 0;  ///< Without communication.
  std::vector<StepCost> of_candidates;
};

/// Has all workers take real steps together, and the first of them time each candidate's codec on its
/// gradient. All ranks call it, and the result is rank 0's.
StepCosts measure_step_costs(const JobSite& site, const CostRequest& request);

}  // namespace trainctl
