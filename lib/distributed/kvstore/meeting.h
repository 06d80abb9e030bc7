#pragma once

#include "lib/distributed/comm/group.h"
#include "lib/distributed/kvstore/exchange.h"

namespace trainctl {

/// Under local steps, workers are at different steps and send nothing. So they meet at the end of each round
/// and epoch, and a worker that is asked to stop goes to that meeting early. The first worker is the host.
class Meeting {
 public:
  struct Whereabouts {
    int32_t step = 0;  ///< The first at which the worker could stop.
    int32_t stops = 0;
  };

  explicit Meeting(const Group& group) : group_(group) {}

  /// Does not wait.
  void go(Whereabouts mine);
  /// Whether this worker has gone, and has yet to hear the outcome.
  bool is_open() const { return all_.has_value(); }
  /// The furthest step of all workers, and whether any stops. Without `wait`, nothing until that is known.
  std::optional<Whereabouts> outcome(bool wait);
  Traffic take_traffic();

 private:
  bool is_host() const { return group_.worker_index() == 0; }
  std::optional<Whereabouts> hear(int rank, bool wait) const;

  Group group_;
  std::optional<Whereabouts> all_;  // On the host, the outcome of the workers that it has heard so far.
  int workers_heard_ = 0;
  Traffic traffic_;
};

}  // namespace trainctl
