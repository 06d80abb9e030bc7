#pragma once

#include "lib/backend/cpu/cpu_device.h"
#include "lib/backend/cuda/cuda_device.h"
#include "lib/train/hardware.h"

namespace trainctl {

/// The only place that names concrete back ends.
inline Hardware real_hardware() {
  return {make_cpu_device, [](int index) { return make_cuda_device({.index = index}); }, count_gpus};
}

}  // namespace trainctl
