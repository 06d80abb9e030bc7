#pragma once

#include <functional>

#include "lib/backend/device.h"
#include "lib/dist/transport.h"
#include "lib/train/options.h"

namespace trainctl {

/// The back ends that the program offers.
struct Hardware {
  std::function<std::unique_ptr<Device>(int threads)> cpu;
  std::function<std::unique_ptr<Device>(int index)> gpu;
  std::function<int()> count_gpus;
};

/// Plays this rank's part in a run whose options have been through resolve_flags. `stop_signal` gives a
/// signal that asks the run to stop, or 0. Returns the exit status; a failure on any rank throws on all of
/// them.
int run_job(TrainOptions options, Transport& transport, const Hardware& hardware,
            const std::function<int()>& stop_signal);

}  // namespace trainctl
