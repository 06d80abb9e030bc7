#pragma once

#include "lib/config/run_config.h"
#include "lib/runtime/hardware.h"
#include "lib/train/role.h"

namespace trainctl {

std::unique_ptr<Role> make_server_role(const RunConfig& config, const Graph& graph, const Group& group,
                                       const Hardware& hardware);

}  // namespace trainctl
