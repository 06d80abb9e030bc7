#pragma once

#include "lib/backend/device.h"
#include "lib/plan/bucket.h"

namespace trainctl {

/// Owns the momentum of one replica's weights. There is one for the whole run: remaking it loses the
/// momentum.
class Optimizer {
 public:
  Optimizer(Memory& memory, const std::vector<Bucket>& buckets, const UpdateRule& rule);
  Optimizer(const Optimizer&) = delete;
  Optimizer& operator=(const Optimizer&) = delete;

  /// Steps count from 1 over the whole run.
  void begin_step(int step, double rate) const;
  /// Applies the bucket's gradient, which is the sum over the global batch.
  void update(int bucket) const { updates_[bucket].launch(); }
  /// The first step whose gradient was not finite, or 0. Reads back from the device.
  int first_bad_step() const;

 private:
  const Memory& memory_;
  OptimizerKind kind_;
  std::vector<Executable> updates_;
};

/// Says in which step of which epoch the gradient stopped being finite.
[[noreturn]] void fail_diverged(int64_t step, int64_t steps_per_epoch);

}  // namespace trainctl
