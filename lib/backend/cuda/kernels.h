#pragma once

#include "lib/backend/cuda/low_rank_kernels.h"
#include "lib/backend/cuda/sparse_kernels.h"

namespace trainctl::cuda {

/// The convolutions are cuDNN's; every other op has a kernel here.
template <class Concrete>
constexpr bool kIsConvolution =
    std::is_same_v<Concrete, op::ConvForward> || std::is_same_v<Concrete, op::ConvBackwardData> ||
    std::is_same_v<Concrete, op::ConvBackwardWeights>;

/// Empty for a convolution.
template <class L>
Kernel prepare_own_kernel(L& launcher, const Op& op, const Memory& memory) {
  return std::visit(
      [&](const auto& concrete) -> Kernel {
        if constexpr (kIsConvolution<std::decay_t<decltype(concrete)>>) {
          return {};
        } else {
          return prepare(launcher, concrete, memory);
        }
      },
      op);
}

}  // namespace trainctl::cuda
