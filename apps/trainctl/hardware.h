#pragma once

#include "lib/backend/cpu/cpu_device.h"
#include "lib/backend/cuda/cuda_device.h"
#include "lib/os/machine.h"
#include "lib/runtime/hardware.h"
#include "lib/text/terminal.h"

namespace trainctl {

/// The only place that names concrete back ends.
inline Hardware real_hardware() {
  return {make_cpu_device,
          [](const GpuChoice& gpu) {
            return make_cuda_device(
                {gpu.index, gpu.tf32, gpu.deterministic, cache_directory() / "engines", print_note});
          },
          count_gpus, make_nccl_collectives};
}

}  // namespace trainctl
