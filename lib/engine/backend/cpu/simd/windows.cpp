#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "lib/engine/backend/cpu/simd/windows.cpp"
#include <hwy/foreach_target.h>

#include "lib/engine/backend/cpu/simd/strips-inl.h"

HWY_BEFORE_NAMESPACE();
namespace trainctl::cpu::HWY_NAMESPACE {
namespace {

/// The part of one output's window that lies inside the input.
struct Field {
  int n, top, left, first_row, end_row, first_column, end_column;
};

/// Calls body(pixel, field, visit) for each output, where visit(take) calls take(tap, pixel of the input) for
/// the field's taps. The usual windows are unrolled where they lie inside the input.
template <class Body>
HWY_INLINE void for_fields(const Tensor& input, const Shape& output, const Window& window, const Body& body) {
  const int64_t stride = input.stride;
  const int64_t row_stride = input.shape.w * stride;
  int64_t pixel = 0;
  for (int n = 0; n < output.n; ++n) {
    for (int y = 0; y < output.h; ++y) {
      for (int x = 0; x < output.w; ++x, ++pixel) {
        const int top = y * window.stride - window.pad;
        const int left = x * window.stride - window.pad;
        const Field field{n,
                          top,
                          left,
                          std::max(0, -top),
                          std::min(window.h, input.shape.h - top),
                          std::max(0, -left),
                          std::min(window.w, input.shape.w - left)};
        const int64_t corner = (int64_t{n} * input.shape.h + top) * row_stride + left * stride;
        const auto visit_square = [&](auto side) HWY_ATTR {
          body(pixel, field, [&](const auto& take) HWY_ATTR {
            constexpr int kSide = decltype(side)::value;
            TRAINCTL_UNROLLED for (int tap = 0; tap < kSide * kSide; ++tap)
                take(tap, input.data + corner + tap / kSide * row_stride + tap % kSide * stride);
          });
        };
        const bool is_whole = window.h == window.w && field.end_row - field.first_row == window.h &&
                              field.end_column - field.first_column == window.w;
        if (is_whole && window.h == 2) {
          visit_square(std::integral_constant<int, 2>());
        } else if (is_whole && window.h == 3) {
          visit_square(std::integral_constant<int, 3>());
        } else {
          body(pixel, field, [&](const auto& take) HWY_ATTR {
            for (int i = field.first_row; i < field.end_row; ++i) {
              for (int j = field.first_column; j < field.end_column; ++j)
                take(i * window.w + j, input.data + (corner + i * row_stride + j * stride));
            }
          });
        }
      }
    }
  }
}

/// Asks for the pixels that the window below this one adds, which the processor does not foresee.
HWY_INLINE void fetch_below(const Tensor& image, const Window& window, const Field& field) {
  if (window.stride > 2) return;
  for (int i = 0; i < window.stride; ++i) {
    const float* first = image.pixel(field.n, field.top + window.h + i, field.left);
    for (int at = 0; at < window.stride * image.stride; at += 16) __builtin_prefetch(first + at, 0, 2);
  }
}

/// Window by window, a mean over a large image would pass through all its memory for each vector of channels.
HWY_INLINE bool is_global_mean(const Shape& image, const Window& window, PoolKind kind) {
  return kind == PoolKind::mean && window.h == image.h && window.w == image.w;
}

HWY_FLATTEN void global_mean(Tensor x, float share, Tensor y) {
  for (int n = 0; n < x.shape.n; ++n) {
    const Tensor image = x.examples(n, 1);
    for_strips(image.shape, [&](const auto& strip) HWY_ATTR {
      auto mean = strip.first_row > 0 ? strip.of_channels(y.row(n)) : Zero(Wide());
      auto in = strip.in(image);
      for (int left = strip.rows; left > 0; --left) mean = MulAdd(in.get(), Set(Wide(), share), mean);
      strip.store(mean, y.row(n) + strip.channel);
    });
  }
}

HWY_FLATTEN void global_mean_backward(Tensor dy, float share, bool accumulate, Tensor dx) {
  for (int n = 0; n < dx.shape.n; ++n) {
    const Tensor image = dx.examples(n, 1);
    for_strips(image.shape, [&](const auto& strip) HWY_ATTR {
      const auto gradient = strip.of_channels(dy.row(n)) * Set(Wide(), share);
      auto out = strip.in(image);
      for (int left = strip.rows; left > 0; --left) out.put(accumulate ? gradient + out.peek() : gradient);
    });
  }
}

HWY_FLATTEN void pool_forward(Tensor x, Window window, PoolKind kind, TensorOf<uint8_t> argmax, Tensor y) {
  const float share = 1.0F / static_cast<float>(window.h * window.w);
  if (is_global_mean(x.shape, window, kind)) return global_mean(x, share, y);
  for_fields(x, y.shape, window, [&](int64_t pixel, const Field& field, const auto& visit) HWY_ATTR {
    fetch_below(x, window, field);
    for_lanes(y.shape.c, [&](auto d, int c) HWY_ATTR {
      const RebindToSigned<decltype(d)> di;
      auto result = Set(d, kind == PoolKind::max ? -INFINITY : 0.0F);
      auto winner = Zero(di);
      if (kind == PoolKind::max) {
        visit([&](int tap, const float* from) HWY_ATTR {
          const auto value = LoadU(d, from + c);
          winner = IfThenElse(RebindMask(di, value > result), Set(di, tap), winner);
          result = Max(result, value);
        });
      } else {
        visit([&](int /*tap*/, const float* from)
                  HWY_ATTR { result = MulAdd(LoadU(d, from + c), Set(d, share), result); });
      }
      StoreU(result, d, y.row(pixel) + c);
      const Rebind<uint8_t, decltype(d)> bytes;
      if (argmax) StoreU(DemoteTo(bytes, winner), bytes, argmax.row(pixel) + c);
    });
  });
}

HWY_FLATTEN void pool_backward(Tensor dy, Window window, PoolKind kind, TensorOf<uint8_t> argmax,
                               bool accumulate, Tensor dx) {
  // Pixels are cleared just before their first window, while they will still be in cache for it.
  int64_t cleared = accumulate ? dx.shape.pixels() : 0;
  const auto clear_up_to = [&](int64_t end) HWY_ATTR {
    for (; cleared < end; ++cleared)
      for_lanes(dx.shape.c, [&](auto d, int c) HWY_ATTR { StoreU(Zero(d), d, dx.row(cleared) + c); });
  };
  const float share = kind == PoolKind::max ? 1.0F : 1.0F / static_cast<float>(window.h * window.w);
  if (is_global_mean(dx.shape, window, kind)) return global_mean_backward(dy, share, accumulate, dx);
  for_fields(dx, dy.shape, window, [&](int64_t pixel, const Field& field, const auto& visit) HWY_ATTR {
    fetch_below(dx, window, field);
    clear_up_to((int64_t{field.n} * dx.shape.h + field.top + field.end_row) * dx.shape.w);
    for_lanes(dy.shape.c, [&](auto d, int c) HWY_ATTR {
      const RebindToSigned<decltype(d)> di;
      const auto gradient = LoadU(d, dy.row(pixel) + c) * Set(d, share);
      if (!argmax) return visit([&](int /*tap*/, float* to) HWY_ATTR { add_to(d, gradient, to + c); });
      const auto winner = PromoteTo(di, LoadU(Rebind<uint8_t, decltype(d)>(), argmax.row(pixel) + c));
      visit([&](int tap, float* to) HWY_ATTR {
        add_to(d, IfThenElseZero(RebindMask(d, winner == Set(di, tap)), gradient), to + c);
      });
    });
  });
  clear_up_to(dx.shape.pixels());
}

/// Calls begin(row of `windows`, whether it lies inside x), then move(in x, in that row, count) for its runs
/// of values.
template <class Begin, class Move>
HWY_INLINE void for_window_values(const Unfolding u, const Begin& begin, const Move& move) {
  const Tensor& x = u.x;
  const Window& window = u.window;
  const int64_t channels = x.shape.c;
  const int64_t row_stride = int64_t{x.shape.w} * x.stride;
  int n = u.first / u.output.w / u.output.h;
  int out_y = u.first / u.output.w % u.output.h;
  int out_x = u.first % u.output.w;
  for (int index = 0; index < u.windows.shape.n; ++index) {
    const int top = out_y * window.stride - window.pad + u.rows_above;
    const int left = out_x * window.stride - window.pad;
    const int first_row = std::max(0, -top), end_row = std::min(window.h, x.shape.h - top);
    const int from = std::max(0, -left), to = std::min(window.w, x.shape.w - left);
    const int together = x.stride == channels ? to - from : 1;
    begin(u.windows.row(index), end_row - first_row == window.h && to - from == window.w);
    for (int column = from; column < to; column += together) {
      float* pixels = x.pixel(n, top + first_row, left + column);
      float* run = u.windows.row(index) + (first_row * window.w + column) * channels;
      for (int row = first_row; row < end_row; ++row, pixels += row_stride, run += window.w * channels)
        move(pixels, run, together * x.shape.c);
    }
    if (++out_x < u.output.w) continue;
    out_x = 0;
    if (++out_y < u.output.h) continue;
    out_y = 0;
    ++n;
  }
}

/// to[i] = value(load, i) for a run of floats, where load(address) reads as many lanes as are stored.
template <class Value>
HWY_INLINE void fill_run(float* to, int count, const Value& value) {
  int i = 0;
#pragma GCC unroll 1
  for (; i + kLanes <= count; i += kLanes)
    StoreU(value([](const float* from) HWY_ATTR { return LoadU(Wide(), from); }, i), Wide(), to + i);
  if (i < count)
    store_first(value([&](const float* from) HWY_ATTR { return load_first(from, count - i); }, i), to + i,
                count - i);
}

HWY_FLATTEN void unfold(const Unfolding& unfolding) {
  const int used = unfolding.window.h * unfolding.window.w * unfolding.x.shape.c;
  const int length = unfolding.windows.shape.c;
  for_window_values(
      unfolding,
      [&](float* values, bool is_inside) HWY_ATTR {
        const int start = is_inside ? used : 0;
        fill_run(values + start, length - start,
                 [](const auto& /*load*/, int) HWY_ATTR { return Zero(Wide()); });
      },
      [](const float* pixels, float* values, int count) HWY_ATTR {
        fill_run(values, count, [&](const auto& load, int i) HWY_ATTR { return load(pixels + i); });
      });
}

HWY_FLATTEN void fold(const Unfolding& unfolding) {
  for_window_values(
      unfolding, [](float*, bool) {},
      [](float* pixels, const float* values, int count) HWY_ATTR {
        fill_run(pixels, count,
                 [&](const auto& load, int i) HWY_ATTR { return load(pixels + i) + load(values + i); });
      });
}

}  // namespace

WindowKernels window_table() { return {pool_forward, pool_backward, unfold, fold}; }

}  // namespace trainctl::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace trainctl::cpu {
HWY_EXPORT(window_table);
WindowKernels window_kernels() { return HWY_DYNAMIC_DISPATCH(window_table)(); }
}  // namespace trainctl::cpu
#endif
