#pragma once

#include "lib/checkpoint/snapshot.h"
#include "lib/kvstore/server.h"
#include "lib/run/epoch_report.h"

namespace trainctl {

/// What a rank does in a job. A worker computes and a server adds; the job's sequence is the same for both.
class Role {
 public:
  virtual ~Role() = default;

  virtual std::vector<DeviceInfo> devices() const { return {}; }
  /// Takes this rank's share of a new or saved state.
  virtual void restore(const Snapshot& state) = 0;
  /// Only the running statistics, or also this rank's part of all else that a resume needs.
  virtual Snapshot snapshot(bool whole) const = 0;
  /// From after `first_step` steps of the epoch. It ends early, at one step on all ranks, if any asks to
  /// stop.
  virtual EpochReport train_epoch(int epoch, int64_t first_step, const StepHooks& hooks) = 0;
  /// For each step of that epoch, how long this rank waited for sums.
  virtual std::vector<float> step_waits() const { return {}; }
  /// With the running statistics that all replicas now share.
  virtual EpochReport validate(const std::vector<float>& /*statistics*/) { return {}; }

  /// One for each thread that trains or serves.
  std::deque<Track> tracks;
};

/// Moves the slots of a Memory's optimizer, if it has one.
Snapshot::Buffers save_optimizer(const Memory& memory);
void restore_optimizer(const Memory& memory, const Snapshot::Buffers& slots);

/// Moves the residuals of a Summation, which may be null.
Snapshot save_summation(const Summation* summation);
void restore_summation(Summation* summation, const Snapshot& state);

}  // namespace trainctl
