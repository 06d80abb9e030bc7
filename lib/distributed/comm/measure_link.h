#pragma once

#include "lib/distributed/comm/group.h"

namespace trainctl {

/// `quick` takes a few tenths of a second a peer on a slow link, and does not find the burst. `least` times
/// a single peer in the same way, with short messages.
enum class Care { least, quick, thorough };

/// Times messages between rank 0 and some of the others. On rank 0, the slowest link. All ranks call it.
Link measure_link(const Group& group, Care care);

}  // namespace trainctl
