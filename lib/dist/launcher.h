#pragma once

#include <string>
#include <vector>

namespace trainctl {

struct LaunchPlan {
  int ranks = 1;
  std::vector<std::string> hosts;      ///< One a rank, or none for this host alone.
  std::vector<std::string> arguments;  ///< For each rank, after the executable.
};

/// Set for the ranks when the launcher's standard error is a terminal, which theirs never is.
constexpr const char* kTerminalWidthVariable = "TRAINCTL_TERMINAL_WIDTH";
/// The width of the terminal on standard error, ours or the launcher's; 0 if there is none.
int terminal_width();

std::vector<std::string> mpirun_command(const LaunchPlan& plan, const std::string& executable);

/// Runs this executable on every rank through mpirun, and returns the job's exit status. A first SIGINT or
/// SIGTERM asks the ranks to stop at a step boundary, and a second kills them.
int launch_ranks(const LaunchPlan& plan);

}  // namespace trainctl
