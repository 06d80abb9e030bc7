#pragma once

#include <algorithm>
#include <array>

#include "lib/engine/backend/tensor.h"

namespace trainctl::cpu {

/// Tensors that a thread will need next. Arithmetic leaves memory idle, so kernels fetch them meanwhile, at
/// an even pace. Work is counted in multiply-adds of whole vectors.
class Lookahead {
 public:
  /// `other` keeps its own pace alongside.
  explicit Lookahead(Lookahead* other = nullptr) : other_(other) {}

  /// An empty tensor is ignored.
  void add(const Tensor& tensor) {
    if (!tensor || tensor.shape.elements() == 0) return;
    // Gaps of less than a line are fetched along with the rest.
    const bool whole = tensor.stride - tensor.shape.c < kLineFloats;
    const int64_t rows = tensor.shape.pixels();
    const int64_t length = whole ? rows * tensor.stride : tensor.shape.c + kLineFloats - 1;
    const Region& region = regions_.at(count_++) = {tensor.data, ceil_div<int64_t>(length, kLineFloats),
                                                    tensor.stride, whole ? 1 : rows};
    lines_left_ += region.lines * region.rows;
  }

  /// Sets the pace so that all is fetched by the end of so much work, if memory can deliver that. The
  /// processor would drop the rest of the requests, and leave gaps that it cannot foresee later.
  void spread_over(int64_t work) {
    constexpr int64_t kFastest = (1 << kFractionBits) / 12;
    pace_ = std::min(kFastest, ceil_div(lines_left_ << kFractionBits, std::max<int64_t>(work, 1)));
  }

  /// Asks for the lines that are due after so much more work. It is always inlined, since a call would cost a
  /// product the sums in its registers.
  [[gnu::always_inline]] void keep_pace(int work) {
    for (Lookahead* own = this; own != nullptr; own = own->other_) {
      own->due_ += own->pace_ * work;
      own->fetch(own->due_ >> kFractionBits);
      own->due_ &= (1 << kFractionBits) - 1;
    }
  }

 private:
  static constexpr int kLineFloats = 16;
  static constexpr int kFractionBits = 16;
  struct Region {
    const float* row;
    int64_t lines, stride, rows;
  };

  [[gnu::always_inline]] void fetch(int64_t lines) {
    lines = std::min(lines, lines_left_);
    lines_left_ -= lines;
    while (lines > 0) {
      Region& region = regions_[next_];
      const int64_t now = std::min(lines, region.lines - done_);
      const float* line = region.row + done_ * kLineFloats;
#pragma GCC unroll 1
      for (int64_t i = 0; i < now; ++i) __builtin_prefetch(line + i * kLineFloats, 0, 2);
      lines -= now;
      if ((done_ += now) < region.lines) return;
      done_ = 0;
      region.row += region.stride;
      if (--region.rows == 0) ++next_;
    }
  }

  Lookahead* other_;
  std::array<Region, 5> regions_;
  size_t count_ = 0;
  size_t next_ = 0;
  int64_t done_ = 0;  // Lines of the current row.
  int64_t lines_left_ = 0, pace_ = 0, due_ = 0;
};

}  // namespace trainctl::cpu
