#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "lib/backend/cpu/simd/rows.cpp"
#include <hwy/foreach_target.h>

#include "lib/backend/cpu/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace trainctl::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kStripRows = 8;

/// Calls body(tag, channel, first row, end row). A strip of rows is long enough to keep a channel's factors
/// and sums in registers, and short enough that memory is still read nearly in order.
template <class Body>
HWY_INLINE void for_strips(const Shape& shape, const Body& body) {
  const int64_t rows = shape.pixels();
  for (int64_t first = 0; first < rows; first += kStripRows) {
    const int64_t end = std::min(rows, first + kStripRows);
    for_lanes(shape.c, [&](auto d, int c) HWY_ATTR { body(d, c, first, end); });
  }
}

/// In a wide tensor, also asks for the same channels two strips on. The processor foresees reads of narrow
/// ones.
template <class D>
HWY_INLINE Vec<D> load_ahead(D d, const Tensor& tensor, int64_t row, int c) {
  if (tensor.stride > 64) hwy::Prefetch(tensor.row(row + 2 * kStripRows) + c);
  return LoadU(d, tensor.row(row) + c);
}

template <class D>
struct NormLanes {
  HWY_INLINE NormLanes(D d, const ChannelNorm& norm, int c)
      : mean(LoadU(d, norm.mean + c)), scale(LoadU(d, norm.scale + c)), beta(LoadU(d, norm.beta + c)) {}

  HWY_INLINE Vec<D> output(Vec<D> x) const { return normalized(x, mean, scale, beta); }
  HWY_INLINE Vec<D> incoming(Vec<D> dy, Vec<D> x, Activation activation) const {
    return activation_gradient(activation, dy, output(x));
  }

  Vec<D> mean, scale, beta;
};

HWY_FLATTEN void pointwise(Tensor x, const float* bias, Tensor addend, Activation activation, Tensor y) {
  for_strips(x.shape, [&](auto d, int c, int64_t first, int64_t end) HWY_ATTR {
    const auto offset = bias != nullptr ? LoadU(d, bias + c) : Zero(d);
    for (int64_t row = first; row < end; ++row) {
      auto value = LoadU(d, x.row(row) + c) + offset;
      if (addend) value = value + load_ahead(d, addend, row, c);
      StoreU(activated(activation, value), d, y.row(row) + c);
    }
  });
}

HWY_FLATTEN void pointwise_backward(Tensor dy, Tensor at, Activation activation, float* sums) {
  std::fill_n(sums, dy.shape.c, 0.0F);
  for_strips(dy.shape, [&](auto d, int c, int64_t first, int64_t end) HWY_ATTR {
    auto sum = Zero(d);
    for (int64_t row = first; row < end; ++row) {
      auto value = LoadU(d, dy.row(row) + c);
      if (at) {
        value = activation_gradient(activation, value, LoadU(d, at.row(row) + c));
        StoreU(value, d, dy.row(row) + c);
      }
      sum = sum + value;
    }
    add_to(d, sum, sums + c);
  });
}

HWY_FLATTEN void shifted_sums(Tensor x, float* sums) {
  const int64_t channels = x.shape.c;
  std::copy_n(x.pixel(0, x.shape.h / 2, x.shape.w / 2), channels, sums);
  std::fill_n(sums + channels, 2 * channels, 0.0F);
  for_strips(x.shape, [&](auto d, int c, int64_t first, int64_t end) HWY_ATTR {
    const auto shift = LoadU(d, sums + c);
    auto sum = Zero(d);
    auto squares = Zero(d);
    for (int64_t row = first; row < end; ++row) {
      const auto value = LoadU(d, x.row(row) + c) - shift;
      sum = sum + value;
      squares = MulAdd(value, value, squares);
    }
    add_to(d, sum, sums + channels + c);
    add_to(d, squares, sums + 2 * channels + c);
  });
}

HWY_FLATTEN void normalize(Tensor x, ChannelNorm norm, Tensor addend, Activation activation, Tensor y) {
  for_strips(x.shape, [&](auto d, int c, int64_t first, int64_t end) HWY_ATTR {
    const NormLanes<decltype(d)> lanes(d, norm, c);
    for (int64_t row = first; row < end; ++row) {
      auto value = lanes.output(load_ahead(d, x, row, c));
      if (addend) value = value + load_ahead(d, addend, row, c);
      StoreU(activated(activation, value), d, y.row(row) + c);
    }
  });
}

HWY_FLATTEN void norm_sums(Tensor dy, Tensor x, ChannelNorm norm, Activation activation, float* sums) {
  const int64_t channels = x.shape.c;
  std::fill_n(sums, 2 * channels, 0.0F);
  for_strips(x.shape, [&](auto d, int c, int64_t first, int64_t end) HWY_ATTR {
    const NormLanes<decltype(d)> lanes(d, norm, c);
    auto sum = Zero(d);
    auto products = Zero(d);
    for (int64_t row = first; row < end; ++row) {
      const auto input = load_ahead(d, x, row, c);
      const auto gradient = lanes.incoming(load_ahead(d, dy, row, c), input, activation);
      sum = sum + gradient;
      products = MulAdd(gradient, input - lanes.mean, products);
    }
    add_to(d, sum, sums + c);
    add_to(d, products, sums + channels + c);
  });
}

HWY_FLATTEN void norm_backward(Tensor dy, Tensor x, ChannelNorm norm, Activation activation,
                               const float* mean_dy, const float* slope, bool accumulate, Tensor dx) {
  for_strips(x.shape, [&](auto d, int c, int64_t first, int64_t end) HWY_ATTR {
    const NormLanes<decltype(d)> lanes(d, norm, c);
    const auto mean_gradient = LoadU(d, mean_dy + c);
    const auto channel_slope = LoadU(d, slope + c);
    for (int64_t row = first; row < end; ++row) {
      const auto input = load_ahead(d, x, row, c);
      const auto gradient = lanes.incoming(load_ahead(d, dy, row, c), input, activation);
      auto value =
          norm_input_gradient(gradient, input, lanes.mean, lanes.scale, mean_gradient, channel_slope);
      if (accumulate) value = value + load_ahead(d, dx, row, c);
      StoreU(value, d, dx.row(row) + c);
    }
  });
}

HWY_FLATTEN void through_norm(Tensor dy, Tensor x, ChannelNorm norm, bool accumulate, Tensor dx,
                              float* sums) {
  const int64_t channels = x.shape.c;
  std::fill_n(sums, 2 * channels, 0.0F);
  for_strips(x.shape, [&](auto d, int c, int64_t first, int64_t end) HWY_ATTR {
    const NormLanes<decltype(d)> lanes(d, norm, c);
    auto sum = Zero(d);
    auto products = Zero(d);
    for (int64_t row = first; row < end; ++row) {
      const auto input = LoadU(d, x.row(row) + c);
      const auto gradient = lanes.incoming(LoadU(d, dy.row(row) + c), input, Activation::relu);
      sum = sum + gradient;
      products = MulAdd(gradient, input - lanes.mean, products);
      StoreU(accumulate ? MulAdd(gradient, lanes.scale, load_ahead(d, dx, row, c)) : gradient * lanes.scale,
             d, dx.row(row) + c);
    }
    add_to(d, sum, sums + c);
    add_to(d, products, sums + channels + c);
  });
}

HWY_FLATTEN void correct(Tensor x, const float* mean, const float* offset, const float* slope, Tensor dx) {
  for_strips(x.shape, [&](auto d, int c, int64_t first, int64_t end) HWY_ATTR {
    const auto centre = LoadU(d, mean + c);
    const auto constant = LoadU(d, offset + c);
    const auto factor = LoadU(d, slope + c);
    for (int64_t row = first; row < end; ++row)
      StoreU(load_ahead(d, dx, row, c) - MulAdd(load_ahead(d, x, row, c) - centre, factor, constant), d,
             dx.row(row) + c);
  });
}

/// As math::to_bfloat16, but the result stays a float.
HWY_FLATTEN void round_to_bfloat16(Tensor x, Tensor y) {
  for_strips(x.shape, [&](auto d, int c, int64_t first, int64_t end) HWY_ATTR {
    const RebindToUnsigned<decltype(d)> du;
    for (int64_t row = first; row < end; ++row) {
      const auto value = LoadU(d, x.row(row) + c);
      const auto bits = BitCast(du, value);
      const auto rounded =
          And(bits + Set(du, 0x7fff) + And(ShiftRight<16>(bits), Set(du, 1)), Set(du, 0xffff0000));
      StoreU(IfThenElse(IsNaN(value), value, BitCast(d, rounded)), d, y.row(row) + c);
    }
  });
}

/// The part of one output's window that lies inside the input.
struct Field {
  int n, top, left, first_row, end_row, first_column, end_column;
};

template <class Body>
HWY_INLINE void for_fields(const Shape& input, const Shape& output, const Window& window, const Body& body) {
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
                          std::min(window.h, input.h - top),
                          std::max(0, -left),
                          std::min(window.w, input.w - left)};
        for_lanes(output.c, [&](auto d, int c) HWY_ATTR { body(d, c, pixel, field); });
      }
    }
  }
}

HWY_FLATTEN void pool_forward(Tensor x, Window window, PoolKind kind, TensorOf<uint8_t> argmax, Tensor y) {
  const float share = 1.0F / static_cast<float>(window.h * window.w);
  for_fields(x.shape, y.shape, window, [&](auto d, int c, int64_t pixel, const Field& field) HWY_ATTR {
    const RebindToSigned<decltype(d)> di;
    auto result = Set(d, kind == PoolKind::max ? -INFINITY : 0.0F);
    auto winner = Zero(di);
    for (int i = field.first_row; i < field.end_row; ++i) {
      for (int j = field.first_column; j < field.end_column; ++j) {
        const auto value = LoadU(d, x.pixel(field.n, field.top + i, field.left + j) + c);
        if (kind == PoolKind::max) {
          winner = IfThenElse(RebindMask(di, value > result), Set(di, i * window.w + j), winner);
          result = Max(result, value);
        } else {
          result = MulAdd(value, Set(d, share), result);
        }
      }
    }
    StoreU(result, d, y.row(pixel) + c);
    const Rebind<uint8_t, decltype(d)> bytes;
    if (argmax) StoreU(DemoteTo(bytes, winner), bytes, argmax.row(pixel) + c);
  });
}

HWY_FLATTEN void pool_backward(Tensor dy, Window window, PoolKind kind, TensorOf<uint8_t> argmax,
                               bool accumulate, Tensor dx) {
  for (int64_t row = 0; !accumulate && row < dx.shape.pixels(); ++row)
    std::fill_n(dx.row(row), dx.shape.c, 0.0F);
  const float share = kind == PoolKind::max ? 1.0F : 1.0F / static_cast<float>(window.h * window.w);
  for_fields(dx.shape, dy.shape, window, [&](auto d, int c, int64_t pixel, const Field& field) HWY_ATTR {
    const RebindToSigned<decltype(d)> di;
    const auto gradient = LoadU(d, dy.row(pixel) + c) * Set(d, share);
    const auto winner =
        argmax ? PromoteTo(di, LoadU(Rebind<uint8_t, decltype(d)>(), argmax.row(pixel) + c)) : Zero(di);
    for (int i = field.first_row; i < field.end_row; ++i) {
      for (int j = field.first_column; j < field.end_column; ++j) {
        const auto won = RebindMask(d, winner == Set(di, i * window.w + j));
        add_to(d, argmax ? IfThenElseZero(won, gradient) : gradient,
               dx.pixel(field.n, field.top + i, field.left + j) + c);
      }
    }
  });
}

}  // namespace

RowKernels row_table() {
  return {hwy::TargetName(HWY_TARGET),
          pointwise,
          pointwise_backward,
          shifted_sums,
          normalize,
          norm_sums,
          norm_backward,
          through_norm,
          correct,
          round_to_bfloat16,
          pool_forward,
          pool_backward};
}

}  // namespace trainctl::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace trainctl::cpu {
HWY_EXPORT(row_table);
RowKernels row_kernels() { return HWY_DYNAMIC_DISPATCH(row_table)(); }
}  // namespace trainctl::cpu
#endif
