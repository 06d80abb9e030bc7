#pragma once

#include <functional>

#include "lib/backend/device.h"

namespace trainctl {

/// The back ends that the program offers.
struct Hardware {
  std::function<std::unique_ptr<Device>(int threads)> cpu;
  std::function<std::unique_ptr<Device>(int index)> gpu;
  std::function<int()> count_gpus;
};

}  // namespace trainctl
