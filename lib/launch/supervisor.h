#pragma once

#include "lib/config/options.h"
#include "lib/launch/launcher.h"

namespace trainctl {

/// The options as the job will see them, as far as this host can tell. It reads a saved run, if there is one.
TrainOptions preview_options(TrainOptions typed);

/// The words after the executable that give `command` the flags that were typed.
std::vector<std::string> command_arguments(const std::string& command, const TrainOptions& typed);

/// Starts `command` with the flags that were typed, on the ranks that the previewed options ask for.
LaunchPlan launch_plan(TrainOptions previewed, const std::string& command, const TrainOptions& typed);

/// Why the plan's ranks are too many for this host, if they would all run here and are.
std::optional<std::string> crowding_of(const LaunchPlan& plan);

/// Runs the job in other processes, through mpirun if it is distributed, and starts it again from its last
/// save up to --max-restarts times. Returns the exit status.
int supervise(const TrainOptions& typed);

}  // namespace trainctl
