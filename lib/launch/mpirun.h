#pragma once

#include "lib/os/child.h"

namespace trainctl {

constexpr const char* kNoMpirun = "cannot run mpirun. Install Open MPI (openmpi-bin) and put it on the PATH";

struct LaunchPlan {
  /// 0 runs the executable once, without mpirun.
  int ranks = 0;
  std::vector<std::string> hosts;  ///< One a rank, or none for this host alone.
  std::string net_interface;
  std::vector<std::string> mpirun_arguments;
  std::vector<std::string> arguments;  ///< For each rank, after the executable.
  int standard_output = 1;
  double timeout = 300;
  /// Interfaces to keep MPI off, where it is given none to use.
  std::string avoided_interfaces;
};

/// How to start `program`, with the plan's arguments, as each of the plan's ranks.
Child::Setup setup_of(const LaunchPlan& plan, std::vector<std::string> program);

/// Whether the user has told MPI which interfaces to use, in any of the places where that can be done.
bool has_chosen_interfaces(const LaunchPlan& plan);

}  // namespace trainctl
