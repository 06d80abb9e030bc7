#pragma once

#include <optional>
#include <string>

// This process's place on the network and in a job.
namespace trainctl {

constexpr int kMostRanks = 4096;
/// Set to a launch_mark for the processes that a launcher of ours starts.
constexpr const char* kLaunchedVariable = "TRAINCTL_LAUNCHED";

/// Says that a launch began on this machine, that long ago.
std::string launch_mark(double seconds_ago);
/// Nothing unless our launcher ran on this machine, since no other machine's clock can be trusted.
std::optional<double> seconds_since_launch();

/// Whether a name or address from a hostfile means this machine.
bool is_this_host(const std::string& name);

/// Refuses a --net-interface that names an interface which this host lacks. Subnets are left to MPI.
void check_net_interface(const std::string& list);

/// This process's rank, if mpirun or srun started it.
std::optional<int> launched_rank();
/// How many ranks were started together with it; 1 if it is on its own.
int launched_ranks();
/// How many tasks srun has started with no way to find each other, this one included; else 1.
int unconnected_tasks();

/// For a rank that is cut off. Open MPI's daemon would wait on this host until TCP gives up, so where our own
/// launcher started it, this ends it and returns true.
bool dismiss_mpi_daemon();

}  // namespace trainctl
