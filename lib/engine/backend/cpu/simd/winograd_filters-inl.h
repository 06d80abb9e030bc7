// Highway includes this once for each instruction set.
#if defined(TRAINCTL_WINOGRAD_FILTERS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TRAINCTL_WINOGRAD_FILTERS_INL_H
#undef TRAINCTL_WINOGRAD_FILTERS_INL_H
#else
#define TRAINCTL_WINOGRAD_FILTERS_INL_H
#endif

#include "lib/engine/backend/cpu/simd/terms-inl.h"
#include "lib/engine/backend/cpu/simd/transpose-inl.h"
#include "lib/engine/backend/cpu/simd/winograd-inl.h"
#include "lib/engine/backend/cpu/simd/winograd_kernels.h"

// Takes filters into Winograd's planes, and their gradient back out.
HWY_BEFORE_NAMESPACE();
namespace trainctl::cpu::HWY_NAMESPACE {

constexpr int kTaps = 9;

/// A block of filters, padded with zeros, by tap, row and column.
using FilterBlock = float[kTaps][kChannelBlock][kChannelBlock];

template <class Terms>
HWY_NOINLINE void transform_filters(const FilterBlock& block, int first_row, int first_column,
                                    FilterPlanes to) {
  const Wide d;
  const int64_t stride = to.stride();
  const int vectors = ceil_div(to.columns, kLanes);
  for (int row = 0; row < std::min(kChannelBlock, to.rows - first_row); row += Terms::kInAWord) {
    for (int column = 0; column < std::min(kChannelBlock, to.columns - first_column); column += kLanes) {
      const int vector = (first_column + column) / kLanes;
      const Panel panel = Panel::around(vector, vectors);
      float* place = to.data + panel.offset((first_row + row) / Terms::kInAWord, to.stored_rows()) +
                     int64_t{vector - panel.first} * kLanes;
      Vec<Wide> planes[Terms::kInAWord][kWinogradPlanes];
      for (int part = 0; part < Terms::kInAWord; ++part) {
        transform_square<FilterMatrix>(
            [&](int i, int j) HWY_ATTR { return LoadU(d, &block[3 * i + j][row + part][column]); },
            [&](int i, int j, Vec<Wide> value) HWY_ATTR { planes[part][6 * i + j] = value; });
      }
      for (int p = 0; p < kWinogradPlanes; ++p, place += stride) {
        __builtin_prefetch(place + int64_t{2} * panel.vectors * kLanes, 1);
        if constexpr (Terms::kInAWord == 2) {
          StoreU(Terms::of_both(planes[0][p], planes[1][p]), d, place);
        } else {
          StoreU(planes[0][p], d, place);
        }
      }
    }
  }
}

template <bool Forward>
void load_filters(Tensor filters, int row, int column, FilterPlanes to) {
  const int first_filter = Forward ? column : row;
  const int first_channel = Forward ? row : column;
  const int count = std::min(kChannelBlock, filters.shape.n - first_filter);
  const int channels = std::min(kChannelBlock, filters.shape.c - first_channel);
  alignas(64) FilterBlock block;
  if (count < kChannelBlock || channels < kChannelBlock) std::memset(&block, 0, sizeof(block));
  for (int tap = 0; tap < kTaps; ++tap) {
    const Tensor from{filters.row(int64_t{first_filter} * kTaps + tap) + first_channel,
                      {count, 1, 1, channels},
                      kTaps * filters.stride};
    if (Forward) {
      transpose(from, {block[tap][0], {channels, 1, 1, count}, kChannelBlock});
      continue;
    }
    // The gradient of the input is a convolution too, with the filters flipped.
    for (int filter = 0; filter < count; ++filter) {
      for (int c = 0; c < channels; c += kLanes)
        StoreU(load_first(from.row(filter) + c, channels - c), Wide(), &block[kTaps - 1 - tap][filter][c]);
    }
  }
  if (to.bfloat16) return transform_filters<RoundedTerms>(block, row, column, to);
  transform_filters<FloatTerms>(block, row, column, to);
}

/// The planes hold the gradient of the flipped filters.
HWY_FLATTEN inline void store_gradient(FilterPlanes from, int count, int64_t apart, int filter,
                                       Tensor dfilters) {
  const Wide d;
  const int64_t stride = from.stride();
  const int vectors = ceil_div(from.columns, kLanes);
  for (int vector = 0; vector < vectors; ++vector) {
    const Panel panel = Panel::around(vector, vectors);
    const float* first = from.data + panel.offset(filter, from.rows) + int64_t{vector - panel.first} * kLanes;
    Vec<Wide> sums[kWinogradPlanes];
    for (int part = 0; part < count; ++part) {
      const float* place = first + part * apart;
      for (int p = 0; p < kWinogradPlanes; ++p, place += stride) {
        __builtin_prefetch(place + int64_t{panel.vectors} * kLanes, 0, 2);
        sums[p] = part == 0 ? LoadU(d, place) : sums[p] + LoadU(d, place);
      }
    }
    float* last_tap = dfilters.row(int64_t{filter + 1} * kTaps - 1) + int64_t{vector} * kLanes;
    transform_square<FilterAdjoint>([&](int i, int j) HWY_ATTR { return sums[6 * i + j]; },
                                    [&](int i, int j, Vec<Wide> value) HWY_ATTR {
                                      store_first(value, last_tap - int64_t{3 * i + j} * dfilters.stride,
                                                  from.columns - vector * kLanes);
                                    });
  }
}

}  // namespace trainctl::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
