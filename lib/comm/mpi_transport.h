#pragma once

#include "lib/comm/transport.h"

namespace trainctl {

/// Joins the job that mpirun or srun started. A rank that is not heard from for `timeout` seconds fails it.
/// Both functions refuse if the build has no MPI.
std::unique_ptr<Transport> make_mpi_transport(double timeout);
std::string mpi_version();

}  // namespace trainctl
