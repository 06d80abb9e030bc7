#pragma once

#include "apps/trainctl/command.h"
#include "lib/base/text/terminal.h"
#include "lib/distributed/comm/mpi_transport.h"
#include "lib/training/checkpoint/hub_download.h"
#include "lib/training/config/run_config.h"
#include "lib/training/launch/launcher.h"

namespace trainctl {

/// Runs one rank's `work`, which returns an exit status, and leaves the job in good order.
inline int take_part(bool over_mpi, const LaunchConfig& launch, const std::function<int(Transport&)>& work) {
  const auto transport = over_mpi ? make_mpi_transport(launch.timeout, launch.sealing)
                                  : std::move(make_local_transports(1).front());
  int status = 0;
  try {
    status = work(*transport);
  } catch (const std::exception& error) {
    status = exit_status_for(error);
    if (transport->speaks()) print_error(error.what());
  }
  std::fflush(stdout);
  transport->close(status);
  // mpirun kills the job when a rank fails, so only the one that reports the failure carries its status.
  return transport->speaks() ? status : 0;
}

/// The ranks of a job on one host have no network, so whoever starts them downloads the weights.
inline void fetch_weights_for_ranks(const RunConfig& config) {
  if (config.launch.hostfile.empty() && names_hub_model(config.model.init_weights))
    fetch_hub_model(config.model.init_weights);
}

}  // namespace trainctl
