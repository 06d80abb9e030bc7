#pragma once

#include "lib/backend/device.h"
#include "lib/math/scalar.h"

namespace trainctl::cuda {

/// A tensor of float32 or bfloat16 that kernels read and write as floats. All threads take the same branch,
/// so choosing at run time costs little.
struct Activations {
  struct Element {
    std::byte* base;
    int64_t index;
    bool half;

    TRAINCTL_HD operator float() const {
      return half ? math::from_bfloat16(reinterpret_cast<const uint16_t*>(base)[index])
                  : reinterpret_cast<const float*>(base)[index];
    }
    /// Returns the value as it was stored.
    TRAINCTL_HD float set(float value) const {
      if (half)
        return math::from_bfloat16(reinterpret_cast<uint16_t*>(base)[index] = math::to_bfloat16(value));
      return reinterpret_cast<float*>(base)[index] = value;
    }
  };

  Activations(const View& view, const Memory& memory)
      : data(memory.at<std::byte>(view)),
        shape(view.shape),
        stride(view.stride),
        half(view.type == DType::bf16) {}

  TRAINCTL_HD explicit operator bool() const { return data != nullptr; }
  TRAINCTL_HD Element at(int64_t row, int c) const { return {data, row * stride + c, half}; }
  TRAINCTL_HD Element at(int64_t n, int y, int x, int c) const {
    return at((n * shape.h + y) * shape.w + x, c);
  }
  /// 0 for an empty tensor.
  TRAINCTL_HD float or_zero(int64_t row, int c) const {
    return data != nullptr ? static_cast<float>(at(row, c)) : 0.0F;
  }
  TRAINCTL_HD void put(int64_t row, int c, float value, bool accumulate) const {
    at(row, c).set(accumulate ? at(row, c) + value : value);
  }
  TRAINCTL_HD bool contains(int y, int x) const { return y >= 0 && y < shape.h && x >= 0 && x < shape.w; }

  std::byte* data;
  Shape shape;
  int stride;
  bool half;
};

}  // namespace trainctl::cuda
