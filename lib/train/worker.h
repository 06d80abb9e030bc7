#pragma once

#include "lib/dist/server.h"
#include "lib/train/options.h"
#include "lib/train/replica.h"
#include "lib/train/report.h"

namespace trainctl {

/// A rank that computes: its share of the data, its replica and its store.
class Worker {
 public:
  Worker(const TrainOptions& options, const Graph& graph, const Data& data, const Group& group,
         std::unique_ptr<Device> device, const PlanOptions& plan);

  Replica& replica() { return replica_; }

  /// Ends early, on every worker at the same step, if a rank asks to stop.
  EpochReport train_epoch(int epoch, const StepHooks& hooks);
  /// Fills in the report's validation figures.
  void validate(EpochReport& report);

 private:
  Shape batch_shape() const;
  void check_gradients() const;

  const TrainOptions& options_;
  const Graph& graph_;
  const Data& data_;
  Group group_;
  Replica replica_;
  std::unique_ptr<Store> store_;
};

}  // namespace trainctl
