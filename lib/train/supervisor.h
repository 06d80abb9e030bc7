#pragma once

#include "lib/train/options.h"

namespace trainctl {

/// The options as the job will see them, as far as this host can tell. It reads a saved run, if there is one.
TrainOptions preview_options(TrainOptions typed);

/// Runs the job in other processes, through mpirun if it is distributed, and starts it again from its last
/// save up to --max-restarts times. Returns the exit status.
int supervise(const TrainOptions& typed);

}  // namespace trainctl
