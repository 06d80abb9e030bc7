#include "lib/engine/backend/cuda/kernels/columns.h"

// The layers other than convolutions and BatchNorm.
namespace trainctl::cuda {
namespace {

/// Between a tensor's rows and its pixels.
struct Pixels {
  explicit Pixels(const Shape& shape) : height(shape.h), width(shape.w) {}

  struct Place {
    uint32_t n;
    int y, x;
  };
  __device__ Place place(uint32_t row) const {
    const uint32_t line = width.quotient(row);
    const uint32_t n = height.quotient(line);
    return {n, static_cast<int>(line - n * height.value), static_cast<int>(row - line * width.value)};
  }
  __device__ uint32_t row(uint32_t n, int y, int x) const { return (n * height.value + y) * width.value + x; }
  __device__ bool contains(int y, int x) const {
    return static_cast<uint32_t>(y) < height.value && static_cast<uint32_t>(x) < width.value;
  }

  Divisor height, width;
};

template <class T>
struct Augment {
  TensorOf<uint8_t> images;
  const ExampleInfo* examples;
  Matrix<T> y;
  Pixels pixels;
  uint32_t rows;
  PixelStatistics statistics;

  __device__ void operator()() const {
    for_each_of(thread_stride(rows), [&](uint32_t row) {
      const Pixels::Place at = pixels.place(row);
      const ExampleInfo info = examples[at.n];
      const uint8_t* image = images.pixel(info.image < 0 ? at.n : info.image, 0, 0);
      y[row].store(0, pack_of<T>([&](int c) {
                     return c < kImageChannels
                                ? math::augmented(image, images.shape, info, statistics, at.y, at.x, c)
                                : 0.0F;
                   }));
    });
  }
};

template <class From, class To>
struct Pointwise {
  static constexpr int N = kLanes<From> > kLanes<To> ? kLanes<From> : kLanes<To>;
  static constexpr int kDepth = 4;
  Matrix<From> x, addend;
  Matrix<float> bias;
  Matrix<To> y;
  Activation activation;
  ColumnGrid grid;

  __device__ void operator()() const {
    const Column at = grid.column<N>();
    const int c = at.channel;
    const auto biases = bias[0].template load<N>(c);
    using In = Packs<From, 2, N>;
    stream_over<kDepth>(
        at.rows,
        [&](uint32_t row) {
          return In{x[row].template load<N>(c), addend[row].template load<N>(c)};
        },
        [&](uint32_t row, const In& in) {
          y[row].store(c, pack_of<To, N>(activation, [&](int i, Activation known) {
                         const float value = c + i < x.channels ? in[0][i] + biases[i] + in[1][i] : 0.0F;
                         return math::activated(known, value);
                       }));
        });
  }
};

template <class T, bool kSums>
struct PointwiseBackward {
  static constexpr int N = kLanes<T>;
  static constexpr int kDepth = 4;
  Matrix<T> dy, slope_at;
  Activation activation;
  float* dbias;
  ColumnGrid grid;

  __device__ void operator()() const {
    const Column at = grid.column<N>();
    const int c = at.channel;
    Sums<N> sums;
    stream_over<kDepth>(
        at.rows,
        [&](uint32_t row) {
          return Packs<T, 2>{dy[row].load(c), slope_at[row].load(c)};
        },
        [&](uint32_t row, const Packs<T, 2>& in) {
          Pack<T> masked = in[0];
          if (slope_at)
            dy[row].store(c, masked = pack_of<T>(activation, [&](int i, Activation known) {
                               return math::activation_gradient(known, in[0][i], in[1][i]);
                             }));
          for_lanes<N>([&](int i) { sums.first[i] += masked[i]; });
        });
    if constexpr (kSums)
      add_up(grid, sums,
             [&](int, int channel, double sum, double) { dbias[channel] = static_cast<float>(sum); });
  }
};

template <class T>
struct PoolForward {
  static constexpr int N = kLanes<T>;
  static constexpr int kDepth = 1;
  Matrix<T> x, y;
  Matrix<uint8_t> argmax;
  Pixels inputs, outputs;
  Window window;
  Divisor window_width;
  bool is_max;
  ColumnGrid grid;

  struct Tap {
    Pack<T> values;
    bool is_inside = false;
  };

  __device__ void operator()() const {
    const Column at = grid.column<N>();
    const auto taps = static_cast<uint32_t>(window.h * window.w);
    for_each_of(at.rows, [&](uint32_t row) {
      const Pixels::Place out = outputs.place(row);
      float results[N];
      for_lanes<N>([&](int i) { results[i] = is_max ? -INFINITY : 0.0F; });
      Pack<uint8_t, N> winners;
      stream_over<4>(
          {0, taps, 1},
          [&](uint32_t tap) {
            const auto down = static_cast<int>(window_width.quotient(tap));
            const int in_y = out.y * window.stride - window.pad + down;
            const int in_x = out.x * window.stride - window.pad + static_cast<int>(tap) - down * window.w;
            return inputs.contains(in_y, in_x) ? Tap{x[inputs.row(out.n, in_y, in_x)].load(at.channel), true}
                                               : Tap{};
          },
          [&](uint32_t tap, const Tap& in) {
            if (!in.is_inside) return;
            for_lanes<N>([&](int i) {
              if (is_max && in.values[i] > results[i]) winners.set_bits(i, tap);
              results[i] = is_max ? math::Max(results[i], in.values[i]) : results[i] + in.values[i];
            });
          });
      const float share = is_max ? 1 : 1 / static_cast<float>(taps);
      y[row].store(at.channel, pack_of<T>([&](int i) { return results[i] * share; }));
      argmax[row].store(at.channel, winners);
    });
  }
};

/// Each input gathers from the windows that cover it, so no atomics are needed and the sums repeat exactly.
template <class T>
struct PoolBackward {
  static constexpr int N = kLanes<T>;
  static constexpr int kDepth = 1;
  Matrix<T> dy, earlier, dx;
  Matrix<uint8_t> argmax;
  Pixels inputs, outputs;
  Window window;
  Divisor stride;
  ColumnGrid grid;

  /// The first window that reaches a padded coordinate.
  __device__ int first_window(int position, int size) const {
    return position < size ? 0 : static_cast<int>(stride.quotient(position - size)) + 1;
  }

  __device__ void operator()() const {
    const Column at = grid.column<N>();
    const int c = at.channel;
    const float share = argmax ? 1 : 1 / static_cast<float>(window.h * window.w);
    for_each_of(at.rows, [&](uint32_t row) {
      const Pack<T> before = earlier[row].load(c);
      const Pixels::Place in = inputs.place(row);
      const int y = in.y + window.pad;
      const int x = in.x + window.pad;
      float sums[N] = {};
      for (int out_y = first_window(y, window.h); out_y * window.stride <= y; ++out_y) {
        for (int out_x = first_window(x, window.w); out_x * window.stride <= x; ++out_x) {
          if (!outputs.contains(out_y, out_x)) continue;
          const uint32_t out = outputs.row(in.n, out_y, out_x);
          const Pack<T> gradients = dy[out].load(c);
          const auto winners = argmax[out].template load<N>(c);
          const uint32_t tap = (y - out_y * window.stride) * window.w + x - out_x * window.stride;
          for_lanes<N>([&](int i) { sums[i] += !argmax || winners.bits(i) == tap ? gradients[i] : 0.0F; });
        }
      }
      dx[row].store(c, pack_of<T>([&](int i) { return before[i] + sums[i] * share; }));
    });
  }
};

/// Each example is a group.
template <class T>
struct Dropout {
  static constexpr int N = kLanes<T>;
  static constexpr int kDepth = 2;
  Matrix<T> x, earlier, y;
  const ExampleInfo* examples;
  float rate, factor;
  int layer;
  ColumnGrid grid;

  __device__ void operator()() const {
    const Column at = grid.column<N>();
    const int c = at.channel;
    const ExampleInfo info = examples[at.group];
    stream_over<kDepth>(
        at.rows,
        [&](uint32_t row) {
          return Packs<T, 2>{x[row].load(c), earlier[row].load(c)};
        },
        [&](uint32_t row, const Packs<T, 2>& in) {
          const int64_t element = int64_t{row - at.group * grid.group_rows} * x.channels + c;
          y[row].store(c, pack_of<T>([&](int i) {
                         return in[1][i] +
                                factor * in[0][i] * math::dropout_factor(info, layer, element + i, rate);
                       }));
        });
  }
};

template <class From>
Kernel prepare_pointwise(Stream& stream, const op::Pointwise& op, const Memory& m) {
  return for_type(op.y.type, [&]<class To>(To) {
    return over_columns(
        stream, op.y.shape, 1,
        Pointwise<From, To>{{op.x, m}, {op.addend, m}, {op.bias, m}, {op.y, m}, op.activation});
  });
}

}  // namespace

Kernel prepare_kernel(Stream& stream, const op::Augment& op, const Memory& m) {
  const uint32_t rows = rows_in(op.y.shape);
  return for_type(op.y.type, [&]<class T>(T) {
    return over_threads(stream, rows,
                        Augment<T>{m.tensor<uint8_t>(op.images),
                                   m.at<ExampleInfo>(op.examples),
                                   {op.y, m},
                                   Pixels(op.y.shape),
                                   rows,
                                   op.statistics});
  });
}

Kernel prepare_kernel(Stream& stream, const op::Pointwise& op, const Memory& m) {
  return for_type(op.x.type, [&]<class From>(From) { return prepare_pointwise<From>(stream, op, m); });
}

Kernel prepare_kernel(Stream& stream, const op::PointwiseBackward& op, const Memory& m) {
  return for_type(op.dy.type, [&]<class T>(T) {
    return op.dbias ? summing_columns(
                          stream, op.dy.shape, 1,
                          PointwiseBackward<T, true>{{op.dy, m}, {op.at, m}, op.activation, m.at(op.dbias)})
                    : over_columns(stream, op.dy.shape, 1,
                                   PointwiseBackward<T, false>{{op.dy, m}, {op.at, m}, op.activation});
  });
}

Kernel prepare_kernel(Stream& stream, const op::PoolForward& op, const Memory& m) {
  return for_type(op.x.type, [&]<class T>(T) {
    return over_columns(stream, op.y.shape, 1,
                        PoolForward<T>{{op.x, m},
                                       {op.y, m},
                                       {op.argmax, m},
                                       Pixels(op.x.shape),
                                       Pixels(op.y.shape),
                                       op.window,
                                       Divisor(op.window.w),
                                       op.kind == PoolKind::max});
  });
}

Kernel prepare_kernel(Stream& stream, const op::PoolBackward& op, const Memory& m) {
  return for_type(op.dx.type, [&]<class T>(T) {
    return over_columns(stream, op.dx.shape, 1,
                        PoolBackward<T>{{op.dy, m},
                                        {op.accumulate ? op.dx : View{}, m},
                                        {op.dx, m},
                                        {op.argmax, m},
                                        Pixels(op.dx.shape),
                                        Pixels(op.dy.shape),
                                        op.window,
                                        Divisor(op.window.stride)});
  });
}

Kernel prepare_kernel(Stream& stream, const op::Dropout& op, const Memory& m) {
  return for_type(op.x.type, [&]<class T>(T) {
    return over_columns(stream, op.x.shape, op.x.shape.n,
                        Dropout<T>{{op.x, m},
                                   {op.accumulate ? op.y : View{}, m},
                                   {op.y, m},
                                   m.at<ExampleInfo>(op.examples),
                                   op.rate,
                                   op.factor,
                                   op.layer});
  });
}

}  // namespace trainctl::cuda
