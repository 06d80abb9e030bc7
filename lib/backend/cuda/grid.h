#pragma once

#include <algorithm>

#include "lib/core/shape.h"

namespace trainctl::cuda {

constexpr int kBlockThreads = 256;

/// The rows that one thread visits.
struct Rows {
  int64_t first, end, step;
};

struct Sums {
  float first = 0;
  float second = 0;
};

/// Threads over a channels-last tensor. Each keeps to one channel of one group and strides over rows, so that
/// a warp reads consecutive addresses and a channel's factors are worked out once a thread.
struct ColumnGrid {
  ColumnGrid(const Shape& shape, int group_count)
      : channels(shape.c), groups(group_count), group_rows(shape.pixels() / group_count) {
    constexpr int64_t kRowsPerThread = 8;
    constexpr int kEnoughBlocks = 1024;
    while (width < std::min(channels, 32)) width *= 2;
    const int64_t most_slices = ceil_div(kEnoughBlocks, groups * channel_tiles());
    slices = static_cast<int>(std::min(ceil_div(group_rows, height() * kRowsPerThread), most_slices));
  }

  int channels;
  int groups;
  int64_t group_rows;
  int width = 1;   ///< Channels of a block.
  int slices = 1;  ///< Blocks that share a group's rows.

  TRAINCTL_HD int height() const { return kBlockThreads / width; }
  TRAINCTL_HD int channel_tiles() const { return ceil_div(channels, width); }
  TRAINCTL_HD Rows rows(int group, int slice, int thread_row) const {
    return {group * group_rows + int64_t{slice} * height() + thread_row, (group + 1) * group_rows,
            int64_t{slices} * height()};
  }
};

}  // namespace trainctl::cuda
