#pragma once

#include "lib/distributed/comm/group.h"

namespace trainctl {

/// A quick look takes a few tenths of a second a peer on a slow link, and does not find the burst. The least
/// is a quick look at one peer, with short messages.
enum class Care { least, quick, thorough };

/// Times messages between rank 0 and some of the others. On rank 0, the slowest link. All ranks call it.
Link measure_link(const Group& group, Care care);

}  // namespace trainctl
