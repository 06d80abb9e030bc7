#include "lib/dist/mpi_transport.h"

namespace trainctl {

std::string mpi_version() {
  refuse(
      "this trainctl was built without MPI, which the dist stores need. Choose another --kv-store, or "
      "install "
      "libopenmpi-dev and build again");
}

std::unique_ptr<Transport> make_mpi_transport(double /*timeout*/) {
  mpi_version();
  return nullptr;
}

}  // namespace trainctl
