#pragma once

#include <array>

#include "lib/backend/tensor.h"

namespace trainctl::cpu {

/// Tensors that a thread will need next. Matrix products, which leave memory idle, fetch them a few lines at
/// a time.
class Lookahead {
 public:
  /// An empty tensor is ignored.
  void add(const Tensor& tensor) {
    if (!tensor) return;
    // Gaps of less than a line are fetched along with the rest.
    const bool whole = tensor.stride - tensor.shape.c < kLineFloats;
    const int64_t rows = tensor.shape.pixels();
    regions_.at(count_++) = {tensor.data, whole ? rows * tensor.stride : tensor.shape.c + kLineFloats - 1,
                             tensor.stride, whole ? 1 : rows};
  }

  void fetch(int lines) {
    while (next_ < count_ && lines > 0) {
      Region& region = regions_[next_];
      int64_t done = done_;
      for (; done < region.length && lines > 0; done += kLineFloats, --lines)
        __builtin_prefetch(region.row + done, 0, 2);
      done_ = done < region.length ? done : 0;
      if (done_ > 0) return;
      region.row += region.stride;
      if (--region.rows == 0) ++next_;
    }
  }

 private:
  static constexpr int kLineFloats = 16;
  struct Region {
    const float* row;
    int64_t length, stride, rows;
  };

  std::array<Region, 4> regions_{};
  size_t count_ = 0;
  size_t next_ = 0;
  int64_t done_ = 0;  // Of the current row.
};

}  // namespace trainctl::cpu
