#pragma once

#include <mpi.h>

#include <list>

#include "lib/dist/transport.h"

namespace trainctl {

inline bool is_done(MPI_Request& request) {
  int done = 0;
  MPI_Test(&request, &done, MPI_STATUS_IGNORE);
  return done != 0;
}

/// Runs Reductions on MPI's non-blocking collectives: an all-to-all of the parts, then an all-gather of their
/// sums. MPI_Iallreduce could neither count packed codes nor promise to add in rank order.
class MpiReductions {
 public:
  /// All ranks make it together. Its communicators last until MPI_Finalize.
  MpiReductions();

  void start(Reduction reduction);
  /// Delivers what has finished; true if anything happened.
  bool advance(Mailbox& mailbox);
  bool idle() const { return scattering_.empty() && gathering_.empty(); }

 private:
  /// Each rank's bytes, end to end.
  struct Joined {
    Bytes bytes;
    std::vector<int> sizes, offsets;

    explicit Joined(const std::vector<size_t>& part_sizes = {});
    Bytes part(size_t rank) const { return copy_of(ByteSpan(bytes).subspan(offsets[rank], sizes[rank])); }
  };
  struct Pending {
    Reduction reduction;
    Joined out, in;
    MPI_Request request = MPI_REQUEST_NULL;
  };

  // The two phases interleave differently on each rank, so each needs a communicator of its own.
  MPI_Comm scatter_ = MPI_COMM_NULL;
  MPI_Comm gather_ = MPI_COMM_NULL;
  int rank_ = 0;
  std::list<Pending> scattering_, gathering_;
};

}  // namespace trainctl
