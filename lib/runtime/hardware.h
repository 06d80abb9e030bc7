#pragma once

#include <functional>

#include "lib/backend/device.h"

namespace trainctl {

struct GpuChoice {
  int index = 0;
  bool deterministic = false;
  bool tf32 = true;
};

/// The back ends that the program offers.
struct Hardware {
  std::function<std::unique_ptr<Device>(int threads)> cpu;
  std::function<std::unique_ptr<Device>(const GpuChoice&)> gpu;
  std::function<int()> count_gpus;
  std::function<std::vector<std::unique_ptr<Collective>>(const std::vector<Device*>&)> nccl;
};

}  // namespace trainctl
