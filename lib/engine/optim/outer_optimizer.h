#pragma once

#include "lib/engine/backend/bucket.h"
#include "lib/engine/backend/state.h"
#include "lib/engine/optim/local_steps.h"

namespace trainctl {

/// Keeps the shared weights of local steps, and moves them after each round by Nesterov's rule. They and the
/// round's change lie in a Memory of their own, so the replica can take steps while a store sums that change.
class OuterOptimizer {
 public:
  OuterOptimizer(const Memory& replica, const std::vector<Bucket>& buckets, const LocalSteps& steps,
                 int workers);
  OuterOptimizer(const OuterOptimizer&) = delete;
  OuterOptimizer& operator=(const OuterOptimizer&) = delete;

  /// Its gradients are the round's change, and its weights are the shared weights.
  Memory& memory() { return memory_; }

  /// Between epochs, and after a stop, the replica holds the shared weights, which are validated and saved.
  /// Within a round, pause() sets the replica's own weights aside, and go_on() gives them back.
  void pause() const;
  void go_on() const;

  /// Before each local step.
  void enter_round() { is_in_round_ = true; }
  /// Makes the round's change: the shared weights minus the replica's own.
  void end_round() const;
  /// The bucket's change has become the sum of all workers' changes.
  void update(int bucket) const { updates_[bucket].launch(); }
  /// After all updates, gives the replica the new shared weights, plus its own progress since end_round().
  void merge(bool has_progressed);

  void declare(State& state);

 private:
  const Memory& replica_;
  Memory memory_;
  View weights_;  // In replica_, the replica's own weights. In memory_, the shared weights.
  View change_;   // In memory_. While no exchange uses it, it serves to hold a copy of the replica's own
                  // weights.
  View velocity_;
  View sent_;  // Under a delay: the replica's own weights at the round's end.
  Executable subtract_, add_progress_;
  std::vector<Executable> updates_;
  bool is_in_round_ = false;
};

}  // namespace trainctl
