#pragma once

#include "lib/base/core/stopwatch.h"
#include "lib/engine/optim/local_steps.h"
#include "lib/training/record/projection.h"

namespace trainctl {

/// Times the last few rounds of an epoch, where a round is one step unless steps are local. They include what
/// an epoch pays once, at its end, and the others are taken to last as long as the whole rounds among them.
class TimedSteps {
 public:
  TimedSteps(const LocalSteps& steps, double likely_step_seconds);

  /// The steps of the epoch that are left out.
  int64_t first_step() const { return (rounds_per_epoch_ - rounds_) * steps_.every; }
  /// How often to time the steps. A whole epoch has no alike rounds whose spread would give a margin, so it
  /// is timed several times.
  int passes() const { return first_step() == 0 ? 3 : 1; }
  void start() { round_.restart(); }
  void on_step(int step);
  /// Of each round that has ended on this rank.
  const std::vector<double>& round_seconds() const { return round_seconds_; }
  TimedEpoch whole_epoch(const EpochReport& sample, const std::vector<double>& round_seconds) const;

 private:
  LocalSteps steps_;
  int64_t rounds_per_epoch_, warm_up_rounds_, rounds_;
  Stopwatch round_;
  std::vector<double> round_seconds_;
};

}  // namespace trainctl
