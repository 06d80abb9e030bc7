#pragma once

#include <functional>

#include "lib/backend/device.h"

namespace trainctl {

/// The back ends that the program offers.
struct Hardware {
  std::function<std::unique_ptr<Device>(int threads)> cpu;
  std::function<std::unique_ptr<Device>(int index, bool deterministic)> gpu;
  std::function<int()> count_gpus;
  std::function<std::vector<std::unique_ptr<Collective>>(const std::vector<Device*>&)> nccl;
};

}  // namespace trainctl
