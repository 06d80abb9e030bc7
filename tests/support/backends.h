#pragma once

#include <gtest/gtest.h>

#include "lib/backend/device.h"

namespace trainctl::testing {

/// The devices that tests run on, by name:
///   reference, reference_fused   plain loops, given the programs of the CUDA and of the CPU back end
///   cpu                          on three threads, which share nothing evenly
///   cuda_on_host                 the bodies of the CUDA kernels, run on the host; reference convolutions
///   gpu, gpu_tf32                the CUDA back end: exact, and as users get it
std::unique_ptr<Device> make_device(const std::string& name);

/// Why the device cannot be used here, or "".
std::string absence_of(const std::string& name);

std::unique_ptr<Device> make_cuda_on_host();

#define SKIP_WITHOUT(name)                                                               \
  if (const std::string reason = ::trainctl::testing::absence_of(name); !reason.empty()) \
  GTEST_SKIP() << reason

}  // namespace trainctl::testing
