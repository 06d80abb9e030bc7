// Highway includes this once for each instruction set.
#if defined(TRAINCTL_LANES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TRAINCTL_LANES_INL_H
#undef TRAINCTL_LANES_INL_H
#else
#define TRAINCTL_LANES_INL_H
#endif

#include <hwy/cache_control.h>
#include <hwy/highway.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "lib/engine/backend/cpu/simd/kernels.h"

#define TRAINCTL_UNROLLED _Pragma("GCC unroll 24")

HWY_BEFORE_NAMESPACE();
namespace trainctl::cpu::HWY_NAMESPACE {

using namespace hwy::HWY_NAMESPACE;

using Wide = ScalableTag<float>;
constexpr int kLanes = static_cast<int>(MaxLanes(Wide()));

template <class V>
HWY_INLINE V Constant(V /*like*/, float value) {
  return Set(DFromV<V>(), value);
}

template <class V>
HWY_INLINE V Quotient(V a, V b) {
  return a / b;
}

#include "lib/engine/math/formulas.inc"

/// Covers [0, count) with calls of body(tag, first): whole vectors, then eight lanes, four, and one. Narrower
/// vectors beat masked ones, whose stores are slow on AMD processors.
template <class Body>
HWY_INLINE void for_lanes(int count, const Body& body) {
  int first = 0;
  for (; first + kLanes <= count; first += kLanes) body(Wide(), first);
  if constexpr (kLanes > 8) {
    if (first + 8 <= count) body(CappedTag<float, 8>(), std::exchange(first, first + 8));
  }
  if constexpr (kLanes > 4) {
    if (first + 4 <= count) body(CappedTag<float, 4>(), std::exchange(first, first + 4));
  }
  if constexpr (kLanes > 1) {
    for (; first < count; ++first) body(CappedTag<float, 1>(), first);
  }
}

/// These two touch only the first `count` floats. The other lanes are read as zeros.
HWY_INLINE Vec<Wide> load_first(const float* from, int count) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  return MaskedLoad(FirstN(Wide(), count), Wide(), from);
#else
  std::array<float, kLanes> lanes{};
  std::copy_n(from, std::min(count, kLanes), lanes.data());
  return LoadU(Wide(), lanes.data());
#endif
}

HWY_INLINE void store_first(Vec<Wide> value, float* to, int count) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  BlendedStore(value, FirstN(Wide(), count), Wide(), to);
#else
  std::array<float, kLanes> lanes;
  StoreU(value, Wide(), lanes.data());
  std::copy_n(lanes.data(), std::min(count, kLanes), to);
#endif
}

/// A bit for each of `count` places from `first` on, which is set if the place is from 0 to `extent` - 1.
HWY_INLINE uint32_t places_inside(int first, int count, int extent) {
  const auto lowest = [&](int bits) { return (1U << std::clamp(bits, 0, count)) - 1; };
  return lowest(extent - first) & ~lowest(-first);
}

template <class D>
HWY_INLINE void add_to(D d, Vec<D> value, float* total) {
  StoreU(LoadU(d, total) + value, d, total);
}

}  // namespace trainctl::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
