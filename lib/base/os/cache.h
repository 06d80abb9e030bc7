#pragma once

#include <functional>

#include "lib/base/os/files.h"

namespace trainctl {

/// Returns `folder`, which `fill` makes if it is not there. It appears whole or not at all: `fill` gets
/// another folder, with whatever an earlier try left in it. Processes that want the same folder wait for the
/// first.
fs::path made_once(const fs::path& folder, const std::function<void(const fs::path& staging)>& fill);

/// A folder of the cache that `convert` fills from these files, and fills anew when any of them has changed.
/// A conversion that fails leaves nothing.
fs::path converted_once(const std::vector<fs::path>& files,
                        const std::function<void(const fs::path& empty)>& convert);

}  // namespace trainctl
