#pragma once

#include "lib/distributed/kvstore/store.h"

namespace trainctl {

/// A stretch of a job as rank 0 sees it: all of its time, and the bytes that no step sent.
struct Lap {
  double seconds = 0;
  int64_t other_bytes = 0;
};

/// An epoch, or part of one, on a replica or on many. It is sent to rank 0 as it lies in memory.
struct EpochReport {
  Metrics train, val;
  int64_t steps = 0;
  double seconds = 0;
  double val_seconds = 0;
  double data_seconds = 0;
  StoreReport store;
  /// The part of the waiting that slower workers do not explain: in each step, that of whoever waited least.
  double network_seconds = 0;
  Lap lap;

  /// What is left of the time.
  double compute_seconds() const {
    return std::max(0.0, seconds - (data_seconds + store.codec_seconds + store.wait_seconds));
  }

  void add(const EpochReport& other, double share_of_time = 1) {
    train += other.train;
    val += other.val;
    steps += other.steps;
    seconds += other.seconds * share_of_time;
    val_seconds += other.val_seconds * share_of_time;
    data_seconds += other.data_seconds * share_of_time;
    network_seconds += other.network_seconds * share_of_time;
    lap.seconds += other.lap.seconds;
    lap.other_bytes += other.lap.other_bytes;
    store.codec_seconds += other.store.codec_seconds * share_of_time;
    store.wait_seconds += other.store.wait_seconds * share_of_time;
    store.errors.sum += other.store.errors.sum;
    store.errors.steps += other.store.errors.steps;
    store.traffic.pushed += other.store.traffic.pushed;
    store.traffic.pulled += other.store.traffic.pulled;
  }
};

/// Of reports on the same steps, taken side by side: counts are summed and times averaged.
inline EpochReport combine(const std::vector<EpochReport>& reports) {
  EpochReport all;
  for (const EpochReport& report : reports) all.add(report, 1 / static_cast<double>(reports.size()));
  all.steps = reports.front().steps;
  return all;
}

}  // namespace trainctl
