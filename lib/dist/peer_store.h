#pragma once

#include "lib/dist/store.h"

// Stores for the replicas of one worker. Each replica has a thread; `links` are those threads' own
// transports.
namespace trainctl {

using Links = std::vector<std::unique_ptr<Transport>>;
using Stores = std::vector<std::unique_ptr<Store>>;

/// The first replica copies the others' gradients to its device, adds them in order, and hands the sum to
/// `inner`. The others then copy its weights.
Stores make_peer_stores(const std::vector<StoreSite>& sites, const Links& links,
                        std::unique_ptr<Store> inner);

/// Each replica sums its buckets in place through a collective, and applies the same update.
Stores make_collective_stores(const std::vector<StoreSite>& sites, const Links& links,
                              std::vector<std::unique_ptr<Collective>> collectives);

}  // namespace trainctl
