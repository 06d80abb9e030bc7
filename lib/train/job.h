#pragma once

#include <functional>

#include "lib/comm/transport.h"
#include "lib/config/options.h"
#include "lib/runtime/hardware.h"

namespace trainctl {

/// Plays this rank's part in a run, given the options as they were typed. `stop_signal` gives a
/// signal that asks the run to stop, or 0. Returns the exit status; a failure on any rank throws on all of
/// them.
int run_job(TrainOptions options, Transport& transport, const Hardware& hardware,
            const std::function<int()>& stop_signal);

}  // namespace trainctl
