#include "lib/backend/cuda/cuda_device.h"
#include "lib/core/error.h"

namespace trainctl {

int count_gpus() { return 0; }

std::unique_ptr<Device> make_cuda_device(const CudaOptions& options) {
  refuse(
      "--gpus {}: this trainctl was built without CUDA. Drop the flag to use the CPU, or install the CUDA "
      "toolkit "
      "and cuDNN 9 and build again",
      options.index);
}

}  // namespace trainctl
