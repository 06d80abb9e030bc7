#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "lib/engine/backend/cpu/simd/depthwise.cpp"
#include <hwy/foreach_target.h>

#include "lib/engine/backend/cpu/simd/lanes-inl.h"
#include "lib/engine/backend/cpu/simd/tensor_kernels.h"

HWY_BEFORE_NAMESPACE();
namespace trainctl::cpu::HWY_NAMESPACE {
namespace {

/// The rows of a window that meet a row of the target: `count` of them, `step` apart from `first` on. They
/// read the source's rows from `source` on, downward in a forward pass and upward in a backward one.
struct Reach {
  int first, count, step, source;
};

HWY_INLINE Reach forward_reach(int place, int side, int stride, int pad, int extent) {
  const int start = place * stride - pad;
  const int first = std::max(0, -start);
  return {first, std::min(side, extent - start) - first, 1, start + first};
}

HWY_INLINE Reach backward_reach(int place, int side, int stride, int pad, int extent) {
  const int source = std::min(extent - 1, (place + pad) / stride);
  const int first = place + pad - source * stride;
  return {first, std::min(source + 1, ceil_div(std::max(0, side - first), stride)), stride, source};
}

// Any window and any number of channels, a pixel at a time.

/// Calls body(tap, pixel of the source) for what meets one pixel of the target.
template <bool Backward, class Body>
HWY_INLINE void for_taps(const DepthwiseImage& image, int row, int column, const Body& body) {
  const Window& window = image.window;
  const Tensor& source = Backward ? image.y : image.x;
  const auto reach = Backward ? backward_reach : forward_reach;
  const Reach down = reach(row, window.h, window.stride, image.top_pad, source.shape.h);
  const Reach across = reach(column, window.w, window.stride, window.pad, source.shape.w);
  constexpr int kDirection = Backward ? -1 : 1;
  for (int i = 0; i < down.count; ++i) {
    for (int j = 0; j < across.count; ++j)
      body(image.taps.row((down.first + i * down.step) * window.w + across.first + j * across.step),
           source.pixel(0, down.source + kDirection * i, across.source + kDirection * j));
  }
}

template <bool Backward>
void convolve_pixels(const DepthwiseImage& image) {
  const Tensor target = Backward ? image.x : image.y;
  for (int pixel = 0; pixel < target.shape.pixels(); ++pixel) {
    float* to = target.row(pixel);
    std::fill_n(to, target.shape.c, 0.0F);
    for_taps<Backward>(image, pixel / target.shape.w, pixel % target.shape.w,
                       [&](const float* tap, const float* from) HWY_ATTR {
                         for_lanes(target.shape.c, [&](auto d, int c) HWY_ATTR {
                           add_to(d, LoadU(d, tap + c) * LoadU(d, from + c), to + c);
                         });
                       });
  }
}

void tap_gradient_of_pixels(const DepthwiseImage& image) {
  const Tensor x = image.x;
  for (int pixel = 0; pixel < x.shape.pixels(); ++pixel) {
    for_taps<true>(image, pixel / x.shape.w, pixel % x.shape.w, [&](float* tap, const float* dy) HWY_ATTR {
      for_lanes(x.shape.c, [&](auto d, int c) HWY_ATTR {
        add_to(d, LoadU(d, dy + c) * LoadU(d, x.row(pixel) + c), tap + c);
      });
    });
  }
}

// Square windows of a known size. For one vector of channels, registers hold a strip of pixels and one row of
// the window, so that each pixel loaded from the source feeds a whole row of taps. The last vector of
// channels may overlap the one before it. Testing whether the image has a column costs less than a padded
// copy would, and skips the products with padding, which are most of those in a small image.

constexpr int kStrip = 8;

template <int Side, int Stride, bool Backward>
struct Strip {
  /// Columns of the source that a strip reads.
  static constexpr int kSpan = Backward ? (kStrip + Side - 2) / Stride + 1 : (kStrip - 1) * Stride + Side;

  /// A backward strip starts where a window does, so that which taps meet which pixels is a constant.
  static int first_start(int pad) { return Backward ? -(pad % Stride) : 0; }
  static int first_source(int start, int pad) {
    return Backward ? (start + pad - (Side - 1)) / Stride : start * Stride - pad;
  }
  /// The tap that joins a column of the span to a pixel of the strip, if it is from 0 to Side - 1.
  static constexpr int tap(int column, int pixel) {
    return Backward ? pixel + Side - 1 - column * Stride : column - pixel * Stride;
  }

  /// Calls body(value, pixel, tap) for each product with one row of the source.
  template <class Body>
  static HWY_INLINE void for_products(const float* row, int64_t at, int64_t stride, uint32_t inside,
                                      const Body& body) {
    TRAINCTL_UNROLLED for (int column = 0; column < kSpan; ++column, at += stride) {
      if (HWY_UNLIKELY((inside >> column & 1) == 0)) continue;
      const auto value = LoadU(Wide(), row + at);
      TRAINCTL_UNROLLED for (int pixel = 0; pixel < kStrip; ++pixel) {
        if (tap(column, pixel) >= 0 && tap(column, pixel) < Side) body(value, pixel, tap(column, pixel));
      }
    }
  }
};

/// One strip of the target, for one vector of channels.
struct Place {
  float* target;        ///< Where the strip's row has this vector.
  const float* source;  ///< The same of the source's first row.
  float* taps;
  int64_t start, left;      ///< In floats, to the first column of the strip, and of its span.
  uint32_t stored, inside;  ///< A bit for each column of those two that its image has.
  int covered;              ///< Lanes that the vector before has too.
  Reach down;
};

/// Goes down the image, so that the rows which neighbouring windows share are still in the first-level cache.
template <int Side, int Stride, bool Backward, class Body>
HWY_INLINE void for_strips(const DepthwiseImage& image, const Body& body) {
  using Own = Strip<Side, Stride, Backward>;
  const Tensor source = Backward ? image.y : image.x;
  const Tensor target = Backward ? image.x : image.y;
  const int pad = image.window.pad;
  for (int start = Own::first_start(pad); start < target.shape.w; start += kStrip) {
    const int left = Own::first_source(start, pad);
    const uint32_t inside = places_inside(left, Own::kSpan, source.shape.w);
    const uint32_t stored = places_inside(start, kStrip, target.shape.w);
    for (int next = 0; next < target.shape.c; next += kLanes) {
      const int c = std::min(next, target.shape.c - kLanes);
      image.ahead->keep_pace(target.shape.h * kStrip * Side * Side / (Backward ? Stride * Stride : 1));
      for (int row = 0; row < target.shape.h; ++row)
        body(Place{
            target.pixel(0, row, 0) + c, source.data + c, image.taps.data + c, int64_t{start} * target.stride,
            int64_t{left} * source.stride, stored, inside, next - c,
            (Backward ? backward_reach : forward_reach)(row, Side, Stride, image.top_pad, source.shape.h)});
    }
  }
}

template <int Side, int Stride, bool Backward>
HWY_FLATTEN void convolve_strips(const DepthwiseImage& image) {
  const Wide d;
  const int64_t source_stride = (Backward ? image.y : image.x).stride;
  const int64_t source_row = (Backward ? image.y : image.x).shape.w * source_stride;
  const int64_t target_stride = (Backward ? image.x : image.y).stride;
  const int64_t tap_stride = image.taps.stride;
  for_strips<Side, Stride, Backward>(image, [&](const Place& at) HWY_ATTR {
    Vec<Wide> sums[kStrip];
    TRAINCTL_UNROLLED for (auto& sum : sums) sum = Zero(d);
    for (int i = 0; i < at.down.count; ++i) {
      const float* taps = at.taps + (at.down.first + i * at.down.step) * tap_stride * Side;
      Vec<Wide> weights[Side];
      TRAINCTL_UNROLLED for (int j = 0; j < Side; ++j) weights[j] = LoadU(d, taps + j * tap_stride);
      Strip<Side, Stride, Backward>::for_products(
          at.source + (at.down.source + (Backward ? -i : i)) * source_row, at.left, source_stride, at.inside,
          [&](Vec<Wide> value, int pixel, int tap)
              HWY_ATTR { sums[pixel] = MulAdd(value, weights[tap], sums[pixel]); });
    }
    TRAINCTL_UNROLLED for (int pixel = 0; pixel < kStrip; ++pixel) {
      if (HWY_LIKELY((at.stored >> pixel & 1) != 0))
        StoreU(sums[pixel], d, at.target + (at.start + pixel * target_stride));
    }
  });
}

template <int Side, int Stride>
HWY_FLATTEN void tap_gradient_of_strips(const DepthwiseImage& image) {
  const Wide d;
  const int64_t dy_stride = image.y.stride;
  const int64_t dy_row = image.y.shape.w * dy_stride;
  const int64_t x_stride = image.x.stride;
  const int64_t tap_stride = image.taps.stride;
  for_strips<Side, Stride, true>(image, [&](const Place& at) HWY_ATTR {
    Vec<Wide> x[kStrip];
    TRAINCTL_UNROLLED for (int pixel = 0; pixel < kStrip; ++pixel) x[pixel] =
        HWY_LIKELY((at.stored >> pixel & 1) != 0) ? LoadU(d, at.target + (at.start + pixel * x_stride))
                                                  : Zero(d);
    for (int i = 0; i < at.down.count; ++i) {
      Vec<Wide> sums[Side];
      TRAINCTL_UNROLLED for (auto& sum : sums) sum = Zero(d);
      Strip<Side, Stride, true>::for_products(
          at.source + (at.down.source - i) * dy_row, at.left, dy_stride, at.inside,
          [&](Vec<Wide> dy, int pixel, int tap) HWY_ATTR { sums[tap] = MulAdd(dy, x[pixel], sums[tap]); });
      float* taps = at.taps + (at.down.first + i * at.down.step) * tap_stride * Side;
      TRAINCTL_UNROLLED for (int j = 0; j < Side; ++j)
          add_to(d, IfThenZeroElse(FirstN(d, at.covered), sums[j]), taps + j * tap_stride);
    }
  });
}

template <int Side, int Stride>
constexpr DepthwiseKernels kStripKernels{convolve_strips<Side, Stride, false>,
                                         convolve_strips<Side, Stride, true>,
                                         tap_gradient_of_strips<Side, Stride>};

DepthwiseKernels choose_depthwise(const Window& window, int channels) {
  if (kLanes > 1 && channels >= kLanes && window.h == window.w && window.stride <= 2) {
    if (window.h == 3) return window.stride == 1 ? kStripKernels<3, 1> : kStripKernels<3, 2>;
    if (window.h == 5) return window.stride == 1 ? kStripKernels<5, 1> : kStripKernels<5, 2>;
    if (window.h == 7) return window.stride == 1 ? kStripKernels<7, 1> : kStripKernels<7, 2>;
  }
  return {convolve_pixels<false>, convolve_pixels<true>, tap_gradient_of_pixels};
}

}  // namespace

DepthwiseChooser chosen_depthwise() { return choose_depthwise; }

}  // namespace trainctl::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace trainctl::cpu {
HWY_EXPORT(chosen_depthwise);
DepthwiseChooser depthwise_chooser() { return HWY_DYNAMIC_DISPATCH(chosen_depthwise)(); }
}  // namespace trainctl::cpu
#endif
