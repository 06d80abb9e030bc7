#include "lib/comm/group.h"

namespace trainctl {

std::vector<Bytes> Group::gather(Bytes mine) const {
  if (!is_root()) {
    transport_->send(0, Channel::control, share(std::move(mine)));
    return {};
  }
  std::vector<Bytes> all;
  all.push_back(std::move(mine));
  for (int rank = 1; rank < transport_->size(); ++rank)
    all.push_back(transport_->receive(Channel::control, rank, true)->bytes);
  return all;
}

Bytes Group::broadcast(Bytes from_root) const {
  if (!is_root()) return transport_->receive(Channel::control, 0, true)->bytes;
  const SharedBytes shared = share(from_root);
  for (int rank = 1; rank < transport_->size(); ++rank) transport_->send(rank, Channel::control, shared);
  return from_root;
}

Bytes Group::scatter(const std::function<Bytes(int rank)>& share_of) const {
  if (!is_root()) return transport_->receive(Channel::control, 0, true)->bytes;
  for (int rank = 1; rank < transport_->size(); ++rank)
    transport_->send(rank, Channel::control, share(share_of(rank)));
  return share_of(0);
}

}  // namespace trainctl
