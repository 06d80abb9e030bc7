#pragma once

#include "lib/runtime/hardware.h"
#include "lib/train/role.h"
#include "lib/train/roster.h"

namespace trainctl {

std::unique_ptr<Device> make_worker_device(const TrainOptions& options, int replica, int place_on_host,
                                           const Hardware& hardware);

/// The role of a rank that computes: a replica, a thread and a store for each of its devices.
/// `options`, `graph` and `data` must outlive it.
std::unique_ptr<Role> make_worker(const TrainOptions& options, const Graph& graph, const Data& data,
                                  const Group& group, const Roster& roster, const Hardware& hardware);

}  // namespace trainctl
