#include "lib/dist/mpi_reductions.h"

#include <algorithm>

namespace trainctl {

MpiReductions::Joined::Joined(const std::vector<size_t>& part_sizes) {
  size_t total = 0;
  for (const size_t size : part_sizes) {
    sizes.push_back(static_cast<int>(size));
    offsets.push_back(static_cast<int>(total));
    total += size;
  }
  bytes.resize(total);
}

MpiReductions::MpiReductions() {
  MPI_Comm_dup(MPI_COMM_WORLD, &scatter_);
  MPI_Comm_dup(MPI_COMM_WORLD, &gather_);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank_);
}

void MpiReductions::start(Reduction reduction) {
  std::vector<size_t> sizes(reduction.parts.size());
  std::transform(reduction.parts.begin(), reduction.parts.end(), sizes.begin(),
                 [](const Bytes& part) { return part.size(); });
  Pending& p = scattering_.emplace_back(
      Pending{std::move(reduction), Joined(sizes), Joined(std::vector(sizes.size(), sizes[rank_]))});
  for (size_t rank = 0; rank < sizes.size(); ++rank)
    std::copy_n(p.reduction.parts[rank].begin(), sizes[rank], p.out.bytes.begin() + p.out.offsets[rank]);
  MPI_Ialltoallv(p.out.bytes.data(), p.out.sizes.data(), p.out.offsets.data(), MPI_BYTE, p.in.bytes.data(),
                 p.in.sizes.data(), p.in.offsets.data(), MPI_BYTE, scatter_, &p.request);
}

bool MpiReductions::advance(Mailbox& mailbox) {
  if (!scattering_.empty() && is_done(scattering_.front().request)) {
    gathering_.splice(gathering_.end(), scattering_, scattering_.begin());
    Pending& p = gathering_.back();
    for (size_t rank = 0; rank < p.in.sizes.size(); ++rank) p.reduction.parts[rank] = p.in.part(rank);
    p.out.bytes = p.reduction.add(std::move(p.reduction.parts));
    p.in = Joined(p.reduction.sum_sizes);
    MPI_Iallgatherv(p.out.bytes.data(), static_cast<int>(p.out.bytes.size()), MPI_BYTE, p.in.bytes.data(),
                    p.in.sizes.data(), p.in.offsets.data(), MPI_BYTE, gather_, &p.request);
    return true;
  }
  if (gathering_.empty() || !is_done(gathering_.front().request)) return false;
  const Joined& sums = gathering_.front().in;
  for (size_t rank = 0; rank < sums.sizes.size(); ++rank)
    mailbox.deliver({static_cast<int>(rank), Channel::pull, sums.part(rank)});
  gathering_.pop_front();
  return true;
}

}  // namespace trainctl
