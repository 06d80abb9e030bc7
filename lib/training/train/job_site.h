#pragma once

#include "lib/training/replica/hardware.h"
#include "lib/training/train/roster.h"

namespace trainctl {

/// What a rank has at hand once its job is settled, for the work that all ranks do before the first step.
struct JobSite {
  const RunConfig& config;
  const Graph& graph;
  const Data& data;  ///< Empty on a server.
  const Roster& roster;
  const Group& group;
  const Hardware& hardware;
};

}  // namespace trainctl
