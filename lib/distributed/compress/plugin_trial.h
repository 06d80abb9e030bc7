#pragma once

#include "lib/distributed/compress/plugin_process.h"

namespace trainctl {

/// Refuses a plugin with which a resume would not be exact. In a process of its own, the plugin takes two
/// steps on random values and is saved. A second process is given that state, and both must then take the
/// same step.
void check_resumes(const CodecConfig& config, const std::vector<Bucket>& buckets);

}  // namespace trainctl
