#pragma once

#include "lib/backend/cpu/cpu_device.h"
#include "lib/backend/cuda/cuda_device.h"
#include "lib/train/hardware.h"

namespace trainctl {

/// The only place that names concrete back ends.
inline Hardware real_hardware() {
  return {make_cpu_device,
          [](int index, bool deterministic) {
            return make_cuda_device({.index = index, .deterministic = deterministic});
          },
          count_gpus, make_nccl_collectives};
}

}  // namespace trainctl
