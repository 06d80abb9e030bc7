#pragma once

#include "lib/engine/backend/cpu/simd/lookahead.h"

// Winograd's F(4x4, 3x3) turns a 3x3 convolution into 36 matrix products over tiles of 4x4 outputs. These
// kernels are single-threaded, and are the code for the best instruction set of this processor.
namespace trainctl::cpu {

constexpr int kTileSide = 4;
constexpr int kWinogradPlanes = 36;
/// Channels are padded to a multiple of this, which is the widest vector.
constexpr int kChannelBlock = 16;

/// The floats that a tile's planes take while it is being worked on.
constexpr int64_t tile_room(int channels) {
  return int64_t{kWinogradPlanes + 1} * round_up(channels, kChannelBlock);
}

/// 36 matrices of transformed filters, or of their gradient, in the order in which the products use them.
struct FilterPlanes {
  float* data;
  int rows, columns;
  bool bfloat16;  ///< Two rows then share one.

  int stored_rows() const { return bfloat16 ? ceil_div(rows, 2) : rows; }
  /// An odd number of cache lines, which spreads the planes over the cache's sets.
  int64_t stride() const {
    return (int64_t{stored_rows()} * ceil_div(columns, kChannelBlock) | 1) * kChannelBlock;
  }
  int64_t size() const { return kWinogradPlanes * stride(); }
  float* plane(int index) const { return data + index * stride(); }
};

/// Some tiles of a chunk. They are numbered through its examples, row by row.
struct TileBlock {
  int first, count;
  /// The tensor that is convolved: x, or backward dy. A band of an image has `halo` rows above its first
  /// tile.
  Tensor in;
  int halo;
  /// y or dx. Only dx may be empty, and it still has its shape then.
  Tensor out;
  FilterPlanes filters;
  float* room;
  Lookahead* ahead;
};

struct WinogradKernels {
  /// These two fill a block of kChannelBlock rows and columns. Forward a row is a channel of x, and backward
  /// one of y.
  void (*load_forward)(Tensor filters, int row, int column, FilterPlanes to);
  void (*load_backward)(Tensor filters, int row, int column, FilterPlanes to);
  void (*forward)(const TileBlock& block);
  /// Also adds to `gradient`, unless this is the `first` block.
  void (*backward)(const TileBlock& block, Tensor x, bool first, FilterPlanes gradient);
  /// One filter's gradient, from the sum of `count` planes that are `apart`.
  void (*store_gradient)(FilterPlanes from, int count, int64_t apart, int filter, Tensor dfilters);
};
WinogradKernels winograd_kernels();

}  // namespace trainctl::cpu
