// Highway includes this once for each instruction set.
#if defined(TRAINCTL_TRANSPOSE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TRAINCTL_TRANSPOSE_INL_H
#undef TRAINCTL_TRANSPOSE_INL_H
#else
#define TRAINCTL_TRANSPOSE_INL_H
#endif

#include "lib/engine/backend/cpu/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace trainctl::cpu::HWY_NAMESPACE {

/// The lanes of two vectors in turn, from the first lane of each on or from the middle one.
template <int From, class Raw, int... Lane>
HWY_INLINE Raw interleaved(Raw a, Raw b, std::integer_sequence<int, Lane...> /*lanes*/) {
  return __builtin_shufflevector(a, b, (From + Lane / 2 + Lane % 2 * kLanes)...);
}

/// Of a square as wide as a vector, or the part of it that has so many rows and columns.
HWY_INLINE void transpose_square(const float* from, int64_t from_stride, int rows, int columns, float* to,
                                 int64_t to_stride) {
  // Highway shuffles across a whole vector only through tables, and only one vector at a time.
  using Raw = float __attribute__((vector_size(kLanes * sizeof(float))));
  const Wide d;
  Raw lines[kLanes];
  TRAINCTL_UNROLLED for (int i = 0; i < kLanes; ++i, from += from_stride) {
    const Vec<Wide> line = i >= rows           ? Zero(d)
                           : columns >= kLanes ? LoadU(d, from)
                                               : load_first(from, columns);
    std::memcpy(&lines[i], &line, sizeof(Raw));
  }
  // Each perfect shuffle of all elements moves one bit of their index from the row to the column.
  TRAINCTL_UNROLLED for (int bit = 1; bit < kLanes; bit *= 2) {
    Raw mixed[kLanes + 1];
    constexpr auto kAll = std::make_integer_sequence<int, kLanes>();
    TRAINCTL_UNROLLED for (int64_t i = 0; i < kLanes / 2; ++i) {
      mixed[2 * i] = interleaved<0>(lines[i], lines[i + kLanes / 2], kAll);
      mixed[2 * i + 1] = interleaved<kLanes / 2>(lines[i], lines[i + kLanes / 2], kAll);
    }
    TRAINCTL_UNROLLED for (int i = 0; i < kLanes; ++i) lines[i] = mixed[i];
  }
  TRAINCTL_UNROLLED for (int i = 0; i < kLanes; ++i, to += to_stride) {
    if (i >= columns) return;
    Vec<Wide> line;
    std::memcpy(static_cast<void*>(&line), &lines[i], sizeof(Raw));
    rows >= kLanes ? StoreU(line, d, to) : store_first(line, to, rows);
  }
}

HWY_FLATTEN inline void transpose(Tensor from, Tensor to) {
  const auto rows = static_cast<int>(from.shape.pixels());
  for (int row = 0; row < rows; row += kLanes) {
    for (int column = 0; column < from.shape.c; column += kLanes)
      transpose_square(from.row(row) + column, from.stride, std::min(kLanes, rows - row),
                       std::min(kLanes, from.shape.c - column), to.row(column) + row, to.stride);
  }
}

}  // namespace trainctl::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
