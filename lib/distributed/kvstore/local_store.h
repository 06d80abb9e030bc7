#pragma once

#include "lib/distributed/kvstore/store.h"
#include "lib/engine/optim/outer_optimizer.h"

namespace trainctl {

/// Under local steps a worker's gradient is the whole sum, and `sums` says how it gets there. After each
/// round, `inner` sums how far the workers of `group` have moved, in one of its steps. `inner` works on the
/// Memory of `outer`.
std::unique_ptr<Store> make_local_store(std::unique_ptr<OuterOptimizer> outer, std::unique_ptr<Store> inner,
                                        const StoreSite& site, const LocalSteps& steps, const Group& group,
                                        Store::Sums sums);

}  // namespace trainctl
