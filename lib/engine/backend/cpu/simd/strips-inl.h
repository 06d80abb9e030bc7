// Highway includes this once for each instruction set.
#if defined(TRAINCTL_STRIPS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TRAINCTL_STRIPS_INL_H
#undef TRAINCTL_STRIPS_INL_H
#else
#define TRAINCTL_STRIPS_INL_H
#endif

#include "lib/engine/backend/cpu/simd/lanes-inl.h"

// The order in which passes over activations go.
HWY_BEFORE_NAMESPACE();
namespace trainctl::cpu::HWY_NAMESPACE {

/// One vector of channels, of which only the first `lanes` exist unless it is Whole, in some rows.
template <bool Whole>
struct Strip {
  int64_t first_row;
  int rows, channel, lanes;
  int rows_ahead;

  HWY_INLINE Vec<Wide> load(const float* from) const {
    return Whole ? LoadU(Wide(), from) : load_first(from, lanes);
  }
  HWY_INLINE void store(Vec<Wide> value, float* to) const {
    Whole ? StoreU(value, Wide(), to) : store_first(value, to, lanes);
  }

  /// These two take a run with one float for each channel.
  HWY_INLINE Vec<Wide> of_channels(const float* run) const { return load(run + channel); }
  HWY_INLINE void add_to_channels(Vec<Wide> value, float* run) const {
    store(of_channels(run) + value, run + channel);
  }

  /// Goes down the strip in one tensor. It also asks for the same channels two strips on, since the processor
  /// cannot foresee the strips' order.
  struct Cursor {
    Strip strip;
    float* at;
    int64_t stride, ahead;

    /// Stays on the row.
    HWY_INLINE Vec<Wide> peek() const { return strip.load(at); }
    HWY_INLINE Vec<Wide> get() { return strip.load(step()); }
    HWY_INLINE void put(Vec<Wide> value) { strip.store(value, step()); }
    HWY_INLINE float* step() {
      hwy::Prefetch(at + ahead);
      return std::exchange(at, at + stride);
    }
  };

  HWY_INLINE Cursor in(const Tensor& tensor) const {
    return {*this, tensor ? tensor.row(first_row) + channel : nullptr, tensor.stride,
            int64_t{rows_ahead} * tensor.stride};
  }
};

/// Calls body(strip). A strip is long enough to keep a channel's factors and sums in registers, and short
/// enough that memory is still read nearly in order.
template <class Body>
HWY_INLINE void for_strips(const Shape shape, const Body& body) {
  const int length = shape.c <= 16 ? 32 : shape.c <= 64 ? 16 : 8;
  for (int64_t first = 0, end = shape.pixels(); first < end; first += length) {
    const auto rows = static_cast<int>(std::min<int64_t>(length, end - first));
    int c = 0;
    for (; c + kLanes <= shape.c; c += kLanes) body(Strip<true>{first, rows, c, kLanes, 2 * length});
    if (c < shape.c) body(Strip<false>{first, rows, c, shape.c - c, 2 * length});
  }
}

}  // namespace trainctl::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
