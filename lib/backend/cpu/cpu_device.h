#pragma once

#include <memory>

#include "lib/backend/device.h"

namespace trainctl {

/// Refuses if the build has no oneDNN.
std::unique_ptr<Device> make_cpu_device(int threads);

}  // namespace trainctl
