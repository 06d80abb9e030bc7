#pragma once

#include <vector>

#include "lib/distributed/comm/link.h"

namespace trainctl {

/// One round trip of a bucket, for one worker. Bytes are without headers.
struct RoundCost {
  double push_bytes = 0;
  double pull_bytes = 0;
  double add_seconds = 0;     ///< For one adder to sum all workers' whole payloads.
  double accept_seconds = 0;  ///< For the worker to decode, or to start the next round.
};

struct BucketCost {
  double compute_seconds = 0;  ///< From the bucket before, or the step's start, until its gradient is ready.
  double encode_seconds = 0;
  double update_seconds = 0;
  std::vector<RoundCost> rounds;
};

struct StepCost {
  std::vector<BucketCost> buckets;
  int workers = 1;
  int servers = 0;  ///< 0 is all-reduce.
  bool sizes_vary = false;
  /// Under local steps: the mean number in a round, and otherwise 0. Codecs and traffic are then of one
  /// round.
  double local_steps = 0;
  int delay = 0;                ///< Steps that a round's exchange may overlap.
  double overlapped_share = 0;  ///< Of the rounds. One that ends an epoch overlaps nothing.

  /// As result.json counts them: both ways, with headers, over all workers.
  double bytes() const;
  double codec_seconds() const;
};

/// The time of a step in a long run, from playing its events through in order. Workers are all alike, and
/// each rank has a link of its own.
double predict_step(const StepCost& cost, const Link& link);

/// A setting that gains less is not worth its risk.
constexpr double kWorthwhileSpeedup = 1.05;
/// Of the step times of settings, from the gentlest to the harshest: the first that is nearly the least.
size_t gentlest_near_fastest(const std::vector<double>& seconds);

}  // namespace trainctl
