#pragma once

#include <optional>
#include <string>

// Facts about the machine that this process runs on.
namespace trainctl {

std::string host_name();

/// Whether a name or address from a hostfile means this machine.
bool is_this_host(const std::string& name);

/// Refuses a --net-interface that names an interface which this host lacks. Subnets are left to MPI.
void check_net_interface(const std::string& list);

struct CorePool {
  /// Equal for processes that compete for the same cores.
  std::string identity;
  /// After the affinity mask and the container's quota.
  int cores = 1;
};
CorePool core_pool();

/// This process's rank, if mpirun or srun started it.
std::optional<int> launched_rank();
/// How many ranks were started together with it; 1 if it is on its own.
int launched_ranks();

}  // namespace trainctl
