#pragma once

#include <cstdint>
#include <limits>
#include <vector>

namespace trainctl {

/// Steps and rounds count from 1 over the whole run.
struct Round {
  int64_t number = 0;
  int64_t first = 0, last = 0;  ///< Its steps.

  int64_t length() const { return last - first + 1; }
};

/// Workers take a round of steps alone, and then join their weights. A round that fits in an epoch ends with
/// that epoch at the latest. A longer round ends with its stage, or with the run, at the latest.
struct LocalSteps {
  /// A later part of the run, whose rounds have a length of their own.
  struct Stage {
    int every = 1;
    int after_epoch = 0;
  };

  int every = 1;  ///< In the first stage.
  double momentum = 0.7;
  double rate = 1;
  int64_t steps_per_epoch = 1;
  int64_t run_steps = std::numeric_limits<int64_t>::max();
  std::vector<Stage> later_stages;
  int delay = 0;  ///< Steps that a round's exchange may overlap.
  bool may_span_epochs = true;

  /// One for each stage.
  std::vector<int> lengths() const;
  int longest() const;
  bool are_taken() const { return longest() > 1; }
  /// The steps after which rounds of this length begin anew.
  int64_t period_of(int length) const {
    return may_span_epochs && length > steps_per_epoch ? length : steps_per_epoch;
  }
  /// Whether every epoch has the same rounds.
  bool repeat_each_epoch() const { return later_stages.empty() && period_of(every) == steps_per_epoch; }

  Round round_at(int64_t step) const;
  Round round_numbered(int64_t number) const;
  bool ends_round(int64_t step) const { return step == round_at(step).last; }
  int64_t rounds_done(int64_t steps_done) const { return round_at(steps_done + 1).number - 1; }
  /// The step after which a round's result joins the workers' weights. No exchange is under way when the next
  /// round ends, or when an epoch is validated and saved.
  int64_t merge_step(const Round& round) const;
};

}  // namespace trainctl
