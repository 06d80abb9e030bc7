#pragma once

#include <string>
#include <vector>

#include "lib/os/signals.h"

namespace trainctl {

struct LaunchPlan {
  /// 0 runs the executable once, without mpirun.
  int ranks = 0;
  std::vector<std::string> hosts;  ///< One a rank, or none for this host alone.
  std::string net_interface;
  std::vector<std::string> mpirun_arguments;
  std::vector<std::string> arguments;  ///< For each rank, after the executable.
  int standard_output = 1;
  double timeout = 300;  ///< For an mpirun that has frozen.
};

/// Who started this process.
enum class Starter {
  user,
  launcher,  ///< One of ours, with or without mpirun.
  mpi,       ///< The user's own mpirun or srun.
};
Starter started_by();

/// The status that this process exits with after `error`.
int exit_status_for(const std::exception& error);

struct LaunchOutcome {
  enum class End { finished, refused, failed, failed_for_good, interrupted };

  End end = End::finished;
  int status = 0;
  /// Why the job failed, which the user has already been told.
  std::string cause;
};

/// Runs this executable as a job. A first signal asks the job to stop at a step boundary, and a later one
/// kills it. The job also ends if this process is killed.
class Launcher {
 public:
  LaunchOutcome run(const LaunchPlan& plan);

 private:
  StopSignals signals_{{}};
};

}  // namespace trainctl
