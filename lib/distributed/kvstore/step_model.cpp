#include "lib/distributed/kvstore/step_model.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <map>

#include "lib/distributed/kvstore/wire.h"

namespace trainctl {
namespace {

/// Ours, MPI's, and those of one TCP packet.
constexpr double kMessageOverheadBytes = sizeof(WireHeader) + 100;

/// A step of a worker that sends nothing.
double seconds_alone(const StepCost& cost) {
  double total = 0;
  for (const BucketCost& bucket : cost.buckets) total += bucket.compute_seconds + bucket.update_seconds;
  return total;
}

/// Sends what it is given in turn.
class Wire {
 public:
  explicit Wire(const Link& link) : link_(link) {}

  /// Returns the time of arrival.
  double send(double now, double bytes) {
    // A rest earns credit, as if the link had started sending that much earlier.
    free_at_ =
        std::max(free_at_, now - link_.burst_bytes / link_.bytes_per_second) + bytes / link_.bytes_per_second;
    return std::max(now, free_at_) + link_.latency;
  }

 private:
  Link link_;
  double free_at_ = -HUGE_VAL;
};

/// One worker's clock, following the order of work in lib/distributed/kvstore/store.cpp.
class Playback {
 public:
  Playback(const StepCost& cost, const Link& link)
      : cost_(cost),
        up_(link),
        down_(link),
        adders_(cost.servers > 0 ? cost.servers : cost.workers),
        size_exchange_(cost.servers == 0 && cost.sizes_vary ? link.latency : 0) {}

  double now() const { return now_; }

  void step() {
    unfinished_ = cost_.buckets.size();
    now_ += cost_.local_steps * seconds_alone(cost_);
    for (size_t bucket = 0; bucket < cost_.buckets.size(); ++bucket) {
      now_ += (cost_.local_steps > 0 ? 0 : cost_.buckets[bucket].compute_seconds) +
              cost_.buckets[bucket].encode_seconds;
      push({bucket, 0});
      while (apply_a_sum()) {
      }
    }
    while (unfinished_ > 0) {
      for (; !held_.empty(); held_.pop_front()) push(held_.front());
      if (!apply_a_sum()) now_ = std::max(now_, in_flight_.begin()->first);
    }
  }

 private:
  struct Trip {
    size_t bucket, round;
    bool returning = false;
  };

  const RoundCost& round_of(const Trip& trip) const { return cost_.buckets[trip.bucket].rounds[trip.round]; }

  /// What the busiest link carries: a server's or a worker's, whichever has more parts.
  double load(double bytes) const {
    const int parts = cost_.servers > 0 ? std::max(cost_.workers, cost_.servers) : cost_.workers - 1;
    return parts * (bytes / adders_ + kMessageOverheadBytes);
  }

  void push(const Trip& trip) {
    run_network();
    in_flight_.emplace(up_.send(now_ + size_exchange_, load(round_of(trip).push_bytes)), trip);
  }

  void run_network() {
    while (!in_flight_.empty() && in_flight_.begin()->first <= now_) {
      auto [time, trip] = *in_flight_.begin();
      in_flight_.erase(in_flight_.begin());
      if (trip.returning) {
        arrived_.push_back(trip);
        continue;
      }
      adder_free_at_ = std::max(adder_free_at_, time) + round_of(trip).add_seconds / adders_;
      trip.returning = true;
      // Under all-reduce, parts and sums leave by the same link.
      Wire& wire = cost_.servers > 0 ? down_ : up_;
      in_flight_.emplace(wire.send(adder_free_at_ + size_exchange_, load(round_of(trip).pull_bytes)), trip);
    }
  }

  bool apply_a_sum() {
    run_network();
    if (arrived_.empty()) return false;
    const Trip trip = arrived_.front();
    arrived_.pop_front();
    now_ += round_of(trip).accept_seconds;
    if (trip.round + 1 == cost_.buckets[trip.bucket].rounds.size()) {
      now_ += cost_.buckets[trip.bucket].update_seconds;
      --unfinished_;
    } else if (cost_.servers > 0) {
      push({trip.bucket, trip.round + 1});
    } else {
      held_.push_back({trip.bucket, trip.round + 1});
    }
    return true;
  }

  const StepCost& cost_;
  Wire up_, down_;
  int adders_;
  double size_exchange_;
  double now_ = 0;
  double adder_free_at_ = 0;
  size_t unfinished_ = 0;
  std::multimap<double, Trip> in_flight_;
  std::deque<Trip> arrived_, held_;
};

}  // namespace

double StepCost::bytes() const {
  const int adders = servers > 0 ? servers : workers;
  const int others = servers > 0 ? servers : workers - 1;
  double total = 0;
  for (const BucketCost& bucket : buckets) {
    for (const RoundCost& round : bucket.rounds)
      total += workers * others * ((round.push_bytes + round.pull_bytes) / adders + 2 * sizeof(WireHeader));
  }
  return total / std::max(1.0, local_steps);
}

double StepCost::codec_seconds() const {
  double total = 0;
  for (const BucketCost& bucket : buckets) {
    total += bucket.encode_seconds;
    for (const RoundCost& round : bucket.rounds) total += round.accept_seconds;
  }
  return total / std::max(1.0, local_steps);
}

double predict_step(const StepCost& cost, const Link& link) {
  constexpr int kSteps = 8;
  Playback playback(cost, link);
  for (int step = 0; step < kSteps; ++step) playback.step();  // These use up any burst.
  const double start = playback.now();
  for (int step = 0; step < kSteps; ++step) playback.step();
  const double round = (playback.now() - start) / kSteps;
  if (cost.local_steps == 0) return round;
  const double waiting = round - cost.local_steps * (seconds_alone(cost) + cost.codec_seconds());
  return (round - cost.overlapped_share * std::min(waiting, cost.delay * seconds_alone(cost))) /
         cost.local_steps;
}

size_t gentlest_near_fastest(const std::vector<double>& seconds) {
  const double enough = kWorthwhileSpeedup * std::ranges::min(seconds);
  return std::ranges::find_if(seconds, [&](double step) { return step <= enough; }) - seconds.begin();
}

}  // namespace trainctl
