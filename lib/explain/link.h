#pragma once

#include "lib/comm/group.h"

namespace trainctl {

/// One host's connection to the switch, the same in both directions.
struct Link {
  double bytes_per_second = 0;
  double latency = 0;  ///< One way, in seconds.
  /// What a shaped link lets through at once after a rest.
  double burst_bytes = 0;
};

/// Times messages between rank 0 and some of the others. On rank 0, the slowest link. All ranks call it.
Link measure_link(const Group& group);

}  // namespace trainctl
