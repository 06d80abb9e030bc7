#include "lib/distributed/kvstore/meeting.h"

#include <utility>

namespace trainctl {

void Meeting::go(Whereabouts mine) {
  all_ = mine;
  workers_heard_ = 1;
  if (is_host()) return;
  group_.transport().send(group_.servers(), Channel::meeting, share(packed(mine)));
  traffic_.pushed += sizeof(mine);
  traffic_.pulled += sizeof(mine);
}

std::optional<Meeting::Whereabouts> Meeting::hear(int rank, bool wait) const {
  const std::optional<Message> message = group_.transport().receive(Channel::meeting, rank, wait);
  if (!message) return std::nullopt;
  if (message->bytes.size() != sizeof(Whereabouts)) fail("rank {} did not come to the end of a round", rank);
  return load<Whereabouts>(message->bytes);
}

std::optional<Meeting::Whereabouts> Meeting::outcome(bool wait) {
  const int host = group_.servers();
  if (!is_host()) {
    const std::optional<Whereabouts> answer = hear(host, wait);
    if (answer) all_.reset();
    return answer;
  }
  for (; workers_heard_ < group_.workers(); ++workers_heard_) {
    const std::optional<Whereabouts> theirs = hear(host + workers_heard_, wait);
    if (!theirs) return std::nullopt;
    all_ = Whereabouts{std::max(all_->step, theirs->step), all_->stops | theirs->stops};
  }
  for (int worker = 1; worker < group_.workers(); ++worker)
    group_.transport().send(host + worker, Channel::meeting, share(packed(*all_)));
  return std::exchange(all_, std::nullopt);
}

Traffic Meeting::take_traffic() { return std::exchange(traffic_, {}); }

}  // namespace trainctl
