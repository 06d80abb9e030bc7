#pragma once

#include "lib/base/os/child.h"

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
  /// Those among them that are public, which mpirun's own connections must keep off too.
  std::string public_interfaces;
  /// The ranks are to be sealed, and have no key file.
  bool needs_key = false;
  /// Its one rank describes its host's network, and sends no message. That host may lack trainctl.
  bool is_probe = false;
  /// What the search for its hosts took, which counts towards the run's start.
  double search_seconds = 0;
};

/// Whether mpirun, which finds hosts in a scheduler's allocation and in arguments of its own too, is sure to
/// start all of the plan's ranks on this host.
bool stays_on_this_host(const LaunchPlan& plan);

/// Whether the job should have a network of its own, and the system allows none.
bool lacks_private_network(const LaunchPlan& plan);

/// How to start `program`, with the plan's arguments, as each of the plan's ranks.
Child::Setup setup_of(const LaunchPlan& plan, std::vector<std::string> program);

/// Whether the user has told MPI which interfaces to use, in any of the places where that can be done.
/// `layer` is btl for the ranks, or oob for mpirun's own connections.
bool has_chosen_interfaces(const LaunchPlan& plan, const std::string& layer);

}  // namespace trainctl
