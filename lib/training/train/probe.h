#pragma once

#include "lib/engine/optim/optimizer.h"
#include "lib/training/config/resolve.h"
#include "lib/training/replica/replica.h"
#include "lib/training/train/roster.h"

namespace trainctl {

/// Times real training steps on one device.
class Probe {
 public:
  /// A step too long to repeat on a CPU is timed on a smaller batch, and scaled. So is one whose length is
  /// given.
  Probe(std::unique_ptr<Device> device, const Graph& graph, const RunConfig& c, const Dataset& data,
        const Roster& roster, bool shares_only);

  int batch() const { return plan_.batch; }
  /// Each bucket's compute time, and last, that of all updates.
  std::vector<double> time_step();
  /// After a step, it holds that step's gradient.
  Replica& replica() { return replica_; }

 private:
  PlanOptions plan_;
  double scale_;
  int passes_;
  Replica replica_;
  Optimizer optimizer_;
  Loader loader_;
  int steps_ = 0;
};

/// No probe takes more.
constexpr int kMostProbeSteps = 100;

}  // namespace trainctl
