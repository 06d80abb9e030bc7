#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "lib/engine/backend/cpu/simd/rows.cpp"
#include <hwy/foreach_target.h>

#include "lib/engine/backend/cpu/simd/strips-inl.h"

HWY_BEFORE_NAMESPACE();
namespace trainctl::cpu::HWY_NAMESPACE {
namespace {

/// As for_strips, with the activation as a constant, so that a loop holds no other activation's code.
template <class Body>
HWY_INLINE void for_strips_under(const Shape& shape, Activation activation, const Body& body) {
  const auto try_one = [&](auto known) HWY_ATTR {
    if (activation == known) for_strips(shape, [&](const auto& strip) HWY_ATTR { body(known, strip); });
  };
  [&]<size_t... Index>(std::index_sequence<Index...>) HWY_ATTR {
    (try_one(std::integral_constant<Activation, static_cast<Activation>(Index)>()), ...);
  }
  (std::make_index_sequence<kActivations.size()>());
}

struct NormLanes {
  template <class Strip>
  HWY_INLINE NormLanes(const Strip& strip, const ChannelNorm& norm)
      : mean(strip.of_channels(norm.mean)),
        scale(strip.of_channels(norm.scale)),
        beta(strip.of_channels(norm.beta)) {}

  HWY_INLINE Vec<Wide> output(Vec<Wide> x) const { return normalized(x, mean, scale, beta); }
  HWY_INLINE Vec<Wide> incoming(Vec<Wide> dy, Vec<Wide> x, Activation activation) const {
    return activation_gradient(activation, dy, output(x));
  }

  Vec<Wide> mean, scale, beta;
};

/// The sums of some values, and of their products with x less its centre.
struct SumAndProducts {
  HWY_INLINE void add(Vec<Wide> value, Vec<Wide> centred) {
    sum = sum + value;
    products = MulAdd(value, centred, products);
  }
  template <class Strip>
  HWY_INLINE void add_to(const Strip& strip, float* sums, int channels) const {
    strip.add_to_channels(sum, sums);
    strip.add_to_channels(products, sums + channels);
  }

  Vec<Wide> sum, products;
};

HWY_FLATTEN void pointwise(const Tensor x, const float* bias, const Tensor addend, Activation activation,
                           const Tensor y) {
  for_strips_under(x.shape, activation, [=](auto kind, const auto& strip) HWY_ATTR {
    const auto offset = bias != nullptr ? strip.of_channels(bias) : Zero(Wide());
    auto in = strip.in(x), other = strip.in(addend), out = strip.in(y);
    for (int left = strip.rows; left > 0; --left) {
      const auto value = in.get() + offset;
      out.put(activated(kind, addend ? value + other.get() : value));
    }
  });
}

HWY_FLATTEN void pointwise_backward(const Tensor dy, const Tensor at, Activation activation, float* sums) {
  std::fill_n(sums, dy.shape.c, 0.0F);
  for_strips_under(dy.shape, at ? activation : Activation::identity,
                   [=](auto kind, const auto& strip) HWY_ATTR {
                     auto gradient = strip.in(dy), input = strip.in(at);
                     auto sum = Zero(Wide());
                     for (int left = strip.rows; left > 0; --left) {
                       if (kind == Activation::identity) {
                         sum = sum + gradient.get();
                         continue;
                       }
                       const auto value = activation_gradient(kind, gradient.peek(), input.get());
                       gradient.put(value);
                       sum = sum + value;
                     }
                     strip.add_to_channels(sum, sums);
                   });
}

HWY_FLATTEN void shifted_sums(const Tensor x, float* sums) {
  const int channels = x.shape.c;
  std::copy_n(x.pixel(0, x.shape.h / 2, x.shape.w / 2), channels, sums);
  std::fill_n(sums + channels, 2 * channels, 0.0F);
  for_strips(x.shape, [=](const auto& strip) HWY_ATTR {
    const auto shift = strip.of_channels(sums);
    auto in = strip.in(x);
    SumAndProducts own{Zero(Wide()), Zero(Wide())};
    for (int left = strip.rows; left > 0; --left) {
      const auto value = in.get() - shift;
      own.add(value, value);
    }
    own.add_to(strip, sums + channels, channels);
  });
}

HWY_FLATTEN void normalize(const Tensor x, const ChannelNorm norm, const Tensor addend, Activation activation,
                           const Tensor y) {
  for_strips_under(x.shape, activation, [=](auto kind, const auto& strip) HWY_ATTR {
    const NormLanes lanes(strip, norm);
    auto in = strip.in(x), other = strip.in(addend), out = strip.in(y);
    for (int left = strip.rows; left > 0; --left) {
      const auto value = lanes.output(in.get());
      out.put(activated(kind, addend ? value + other.get() : value));
    }
  });
}

HWY_FLATTEN void norm_sums(const Tensor dy, const Tensor mask, const Tensor x, const ChannelNorm norm,
                           Activation activation, float* sums) {
  std::fill_n(sums, 2 * x.shape.c, 0.0F);
  for_strips_under(x.shape, activation, [=](auto kind, const auto& strip) HWY_ATTR {
    const NormLanes lanes(strip, norm);
    auto in = strip.in(x), gradient = strip.in(dy), passes = strip.in(mask);
    SumAndProducts own{Zero(Wide()), Zero(Wide())};
    for (int left = strip.rows; left > 0; --left) {
      const auto input = in.get();
      const auto masked = mask ? rectified_gradient(gradient.peek(), passes.get()) : gradient.get();
      if (mask) gradient.put(masked);
      own.add(lanes.incoming(masked, input, kind), input - lanes.mean);
    }
    own.add_to(strip, sums, x.shape.c);
  });
}

HWY_FLATTEN void norm_backward(const Tensor dy, const Tensor x, const ChannelNorm norm, Activation activation,
                               const float* mean_dy, const float* slope, bool accumulate, const Tensor dx) {
  for_strips_under(x.shape, activation, [=](auto kind, const auto& strip) HWY_ATTR {
    const NormLanes lanes(strip, norm);
    const auto mean_gradient = strip.of_channels(mean_dy);
    const auto channel_slope = strip.of_channels(slope);
    auto in = strip.in(x), gradient = strip.in(dy), out = strip.in(dx);
    for (int left = strip.rows; left > 0; --left) {
      const auto input = in.get();
      const auto value = norm_input_gradient(lanes.incoming(gradient.get(), input, kind), input, lanes.mean,
                                             lanes.scale, mean_gradient, channel_slope);
      out.put(accumulate ? value + out.peek() : value);
    }
  });
}

HWY_FLATTEN void through_norm(const Tensor dy, const Tensor x, const ChannelNorm norm, Activation activation,
                              bool accumulate, const Tensor dx, float* sums) {
  std::fill_n(sums, 2 * x.shape.c, 0.0F);
  for_strips_under(x.shape, activation, [=](auto kind, const auto& strip) HWY_ATTR {
    const NormLanes lanes(strip, norm);
    auto in = strip.in(x), gradient = strip.in(dy), out = strip.in(dx);
    SumAndProducts own{Zero(Wide()), Zero(Wide())};
    for (int left = strip.rows; left > 0; --left) {
      const auto input = in.get();
      const auto incoming = lanes.incoming(gradient.get(), input, kind);
      own.add(incoming, input - lanes.mean);
      out.put(accumulate ? MulAdd(incoming, lanes.scale, out.peek()) : incoming * lanes.scale);
    }
    own.add_to(strip, sums, x.shape.c);
  });
}

HWY_FLATTEN void correct(const Tensor x, const float* mean, const float* offset, const float* slope,
                         const Tensor dx) {
  for_strips(x.shape, [=](const auto& strip) HWY_ATTR {
    const auto centre = strip.of_channels(mean);
    const auto constant = strip.of_channels(offset);
    const auto factor = strip.of_channels(slope);
    auto in = strip.in(x), out = strip.in(dx);
    for (int left = strip.rows; left > 0; --left)
      out.put(out.peek() - MulAdd(in.get() - centre, factor, constant));
  });
}

/// As math::to_bfloat16, but the result stays a float.
HWY_FLATTEN void round_to_bfloat16(const Tensor x, const Tensor y) {
  const RebindToUnsigned<Wide> du;
  for_strips(x.shape, [=](const auto& strip) HWY_ATTR {
    auto in = strip.in(x), out = strip.in(y);
    for (int left = strip.rows; left > 0; --left) {
      const auto value = in.get();
      const auto bits = BitCast(du, value);
      const auto rounded =
          And(bits + Set(du, 0x7fff) + And(ShiftRight<16>(bits), Set(du, 1)), Set(du, 0xffff0000));
      out.put(IfThenElse(IsNaN(value), value, BitCast(Wide(), rounded)));
    }
  });
}

HWY_FLATTEN void dropout(Tensor x, const ExampleInfo& example, int64_t first, const op::Dropout& op,
                         Tensor y) {
  // Copies, since the compiler must assume that stores to y change what they refer to.
  const ExampleInfo info = example;
  const float rate = op.rate, factor = op.factor;
  const int layer = op.layer;
  const bool accumulate = op.accumulate;
  for (int64_t row = 0; row < x.shape.pixels(); ++row, first += x.shape.c) {
    const float* from = x.row(row);
    float* to = y.row(row);
    if (rate == 0) {  // The op only scales, and drawing would take most of its time.
#pragma omp simd
      for (int c = 0; c < x.shape.c; ++c) to[c] = factor * from[c] + (accumulate ? to[c] : 0);
      continue;
    }
#pragma omp simd
    for (int c = 0; c < x.shape.c; ++c)
      to[c] =
          factor * from[c] * math::dropout_factor(info, layer, first + c, rate) + (accumulate ? to[c] : 0);
  }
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
          dropout};
}

}  // namespace trainctl::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace trainctl::cpu {
HWY_EXPORT(row_table);
RowKernels row_kernels() { return HWY_DYNAMIC_DISPATCH(row_table)(); }
}  // namespace trainctl::cpu
#endif
