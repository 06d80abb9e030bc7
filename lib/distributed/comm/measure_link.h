#pragma once

#include "lib/distributed/comm/group.h"

namespace trainctl {

/// `quick` takes a few tenths of a second a peer on a slow link, and does not find the burst.
enum class Care { quick, thorough };

/// Times messages between rank 0 and some of the others. On rank 0, the slowest link. All ranks call it.
Link measure_link(const Group& group, Care care);

/// Times one link, from rank 0 to the peer that rank 0 names, with under a megabyte. All ranks call it.
Link glance_at_link(const Group& group, int peer);
/// In bytes a second. A glance's messages are too short to tell faster links apart.
constexpr double kFastestGlancedRate = 1e9 / 8;

}  // namespace trainctl
