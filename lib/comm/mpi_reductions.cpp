#include "lib/comm/mpi_reductions.h"

#include <algorithm>

#include "lib/core/track.h"

namespace trainctl {

MpiReductions::Joined::Joined(std::vector<int> part_sizes) : sizes(std::move(part_sizes)) {
  size_t total = 0;
  for (const int size : sizes) {
    offsets.push_back(static_cast<int>(total));
    check_carried(total += size);
  }
  bytes.resize(total);
}

MpiReductions::MpiReductions() {
  for (MPI_Comm& communicator : communicators_) MPI_Comm_dup(MPI_COMM_WORLD, &communicator);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank_);
}

MpiReductions::~MpiReductions() {
  for (MPI_Comm& communicator : communicators_) MPI_Comm_free(&communicator);
}

void MpiReductions::start(Reduction reduction) {
  ++pending_;
  Transfer transfer{.passage = {Track::now()}, .kind = Transfer::Kind::all_reduce};
  for (const Bytes& part : reduction.parts) transfer.bytes += part.size();
  begin(part_sizes, queues_[part_sizes].emplace_back(Pending{std::move(reduction), transfer}));
}

// A phase that has nothing to exchange leaves its request null, which counts as done.
void MpiReductions::begin(Phase phase, Pending& p) const {
  Reduction& reduction = p.reduction;
  MPI_Comm communicator = communicators_[phase];
  const bool sizes_known = !reduction.sum_sizes.empty();
  if (phase == part_sizes) {
    for (const Bytes& part : reduction.parts) p.out.sizes.push_back(static_cast<int>(part.size()));
    p.out = Joined(p.out.sizes);
    for (size_t rank = 0; rank < reduction.parts.size(); ++rank)
      std::copy_n(reduction.parts[rank].begin(), p.out.sizes[rank],
                  p.out.bytes.begin() + p.out.offsets[rank]);
    p.in.sizes.assign(p.out.sizes.size(), p.out.sizes[rank_]);
    if (!sizes_known)
      MPI_Ialltoall(p.out.sizes.data(), 1, MPI_INT, p.in.sizes.data(), 1, MPI_INT, communicator, &p.request);
  } else if (phase == parts) {
    p.in = Joined(p.in.sizes);
    MPI_Ialltoallv(p.out.bytes.data(), p.out.sizes.data(), p.out.offsets.data(), MPI_BYTE, p.in.bytes.data(),
                   p.in.sizes.data(), p.in.offsets.data(), MPI_BYTE, communicator, &p.request);
  } else if (phase == sum_sizes) {
    for (size_t rank = 0; rank < p.in.sizes.size(); ++rank) reduction.parts[rank] = p.in.part(rank);
    p.out.bytes = reduction.add(std::move(reduction.parts));
    std::copy(reduction.sum_sizes.begin(), reduction.sum_sizes.end(), p.in.sizes.begin());
    p.in.sizes[rank_] = static_cast<int>(p.out.bytes.size());
    if (!sizes_known)
      MPI_Iallgather(MPI_IN_PLACE, 0, MPI_INT, p.in.sizes.data(), 1, MPI_INT, communicator, &p.request);
  } else {
    p.in = Joined(p.in.sizes);
    MPI_Iallgatherv(p.out.bytes.data(), static_cast<int>(p.out.bytes.size()), MPI_BYTE, p.in.bytes.data(),
                    p.in.sizes.data(), p.in.offsets.data(), MPI_BYTE, communicator, &p.request);
  }
}

bool MpiReductions::advance(Mailbox& mailbox, TransferLog& log) {
  bool advanced = false;
  for (int phase = 0; phase < kPhases; ++phase) {
    std::list<Pending>& queue = queues_[phase];
    if (queue.empty() || !is_done(queue.front().request)) continue;
    advanced = true;
    std::list<Pending> done;
    done.splice(done.end(), queue, queue.begin());
    if (phase != sums) {
      begin(static_cast<Phase>(phase + 1), done.front());
      queues_[phase + 1].splice(queues_[phase + 1].end(), done);
      continue;
    }
    done.front().transfer.passage.end = Track::now();
    log.add(done.front().transfer);
    for (size_t rank = 0; rank < done.front().in.sizes.size(); ++rank)
      mailbox.deliver({static_cast<int>(rank), Channel::pull, done.front().in.part(rank)});
    --pending_;
  }
  return advanced;
}

}  // namespace trainctl
