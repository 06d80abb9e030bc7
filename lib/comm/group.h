#pragma once

#include "lib/comm/transport.h"

namespace trainctl {

/// The ranks of a job: servers first, then workers. Every rank makes the same collective calls in order.
class Group {
 public:
  Group(Transport& transport, int servers) : transport_(&transport), servers_(servers) {}

  Transport& transport() const { return *transport_; }
  int servers() const { return servers_; }
  int workers() const { return transport_->size() - servers_; }
  bool is_root() const { return transport_->rank() == 0; }
  bool is_worker() const { return transport_->rank() >= servers_; }
  int worker_index() const { return transport_->rank() - servers_; }

  /// On rank 0, every rank's bytes in rank order; elsewhere nothing.
  std::vector<Bytes> gather(Bytes mine) const;
  /// Rank 0's bytes.
  Bytes broadcast(Bytes from_root = {}) const;
  void barrier() const {
    gather({});
    broadcast();
  }
  /// What rank 0's `share_of` gives for this rank.
  Bytes scatter(const std::function<Bytes(int rank)>& share_of) const;

 private:
  Transport* transport_;
  int servers_;
};

}  // namespace trainctl
