#include "lib/engine/backend/cuda/kernels/columns.h"

// BatchNorm, forward and backward.
namespace trainctl::cuda {
namespace {

struct NormOperands {
  NormOperands(const op::Norm& norm, const Memory& memory)
      : mean(norm.mean, memory),
        variance(norm.variance, memory),
        gamma(norm.gamma, memory),
        beta(norm.beta, memory),
        epsilon(norm.epsilon) {}

  Matrix<float> mean, variance, gamma, beta;
  float epsilon;
};

/// BatchNorm's factors for one thread's channels.
template <int N>
struct Factors {
  __device__ Factors(const NormOperands& norm, const Column& at)
      : mean(norm.mean[at.group].load<N>(at.channel)), beta(norm.beta[0].load<N>(at.channel)) {
    const auto variance = norm.variance[at.group].load<N>(at.channel);
    const auto gamma = norm.gamma[0].load<N>(at.channel);
    scale = pack_of<float, N>(
        [&](int i) { return gamma[i] * math::inverse_deviation(variance[i], norm.epsilon); });
  }

  __device__ float output(int i, float x) const { return math::normalized(x, mean[i], scale[i], beta[i]); }
  __device__ float incoming(int i, float dy, float x, Activation activation) const {
    return math::activation_gradient(activation, dy, output(i, x));
  }

  Pack<float, N> mean, beta, scale;
};

/// Sums are taken around one of the values, so that a large mean does not swamp the variance. Where x
/// changes, that value comes from the addend, which is the residual stream and so carries most of the mean.
template <class T>
struct Moments {
  static constexpr int N = kLanes<T>;
  Matrix<T> x, addend, steady;
  Matrix<float> mean, variance;
  uint32_t sample;
  ColumnGrid grid;

  __device__ void operator()() const {
    const Column at = grid.column<N>();
    const int c = at.channel;
    const Pack<T> shift = steady[at.group * grid.group_rows + sample].load(c);
    Sums<N> sums;
    stream_over<4>(
        at.rows,
        [&](uint32_t row) {
          return Packs<T, 2>{x[row].load(c), addend[row].load(c)};
        },
        [&](uint32_t row, const Packs<T, 2>& in) {
          Pack<T> values = in[0];
          if (addend) x[row].store(c, values = pack_of<T>([&](int i) { return in[0][i] + in[1][i]; }));
          for_lanes<N>([&](int i) {
            const float value = values[i] - shift[i];
            sums.first[i] += value;
            sums.second[i] = fmaf(value, value, sums.second[i]);
          });
        });
    add_up(grid, sums, [&](int group, int channel, double sum, double squares) {
      const double offset = sum / grid.group_rows;
      mean[group].data[channel] =
          static_cast<float>(steady[group * grid.group_rows + sample].at(channel) + offset);
      variance[group].data[channel] =
          math::rectified(static_cast<float>(squares / grid.group_rows - offset * offset));
    });
  }
};

template <class T>
struct Normalize {
  static constexpr int N = kLanes<T>;
  static constexpr int kDepth = 4;
  Matrix<T> x, addend, y;
  NormOperands norm;
  Activation activation;
  ColumnGrid grid;

  __device__ void operator()() const {
    const Column at = grid.column<N>();
    const int c = at.channel;
    const Factors<N> factors(norm, at);
    stream_over<kDepth>(
        at.rows,
        [&](uint32_t row) {
          return Packs<T, 2>{x[row].load(c), addend[row].load(c)};
        },
        [&](uint32_t row, const Packs<T, 2>& in) {
          y[row].store(c, pack_of<T>(activation, [&](int i, Activation known) {
                         const float value =
                             c + i < x.channels ? factors.output(i, in[0][i]) + in[1][i] : 0.0F;
                         return math::activated(known, value);
                       }));
        });
  }
};

template <class T>
struct NormSums {
  static constexpr int N = kLanes<T>;
  Matrix<T> dy, x, mask;
  NormOperands norm;
  Matrix<float> mean_dy, slope;
  float *dgamma, *dbeta;
  Activation activation;
  ColumnGrid grid;

  __device__ void operator()() const {
    const Column at = grid.column<N>();
    const int c = at.channel;
    const Factors<N> factors(norm, at);
    Sums<N> sums;
    stream_over<2>(
        at.rows,
        [&](uint32_t row) {
          return Packs<T, 3>{dy[row].load(c), x[row].load(c), mask[row].load(c)};
        },
        [&](uint32_t row, const Packs<T, 3>& in) {
          Pack<T> masked = in[0];
          if (mask)
            dy[row].store(
                c, masked = pack_of<T>([&](int i) { return math::rectified_gradient(in[0][i], in[2][i]); }));
          const auto gradients = pack_of<float, N>(activation, [&](int i, Activation known) {
            return factors.incoming(i, masked[i], in[1][i], known);
          });
          for_lanes<N>([&](int i) {
            sums.first[i] += gradients[i];
            sums.second[i] = fmaf(gradients[i], in[1][i] - factors.mean[i], sums.second[i]);
          });
        });
    add_up(grid, sums, [&](int group, int channel, double sum, double product) {
      math::finish_norm_sums(sum, product, grid.group_rows, norm.variance[group].data[channel], norm.epsilon,
                             group == 0, mean_dy[group].data[channel], slope[group].data[channel],
                             dgamma[channel], dbeta[channel]);
    });
  }
};

/// `earlier` is dx if it is added to, and else empty.
template <class T>
struct NormBackward {
  static constexpr int N = kLanes<T>;
  static constexpr int kDepth = 2;
  Matrix<T> dy, x, earlier, dx;
  NormOperands norm;
  Matrix<float> mean_dy, slope;
  Activation activation;
  ColumnGrid grid;

  __device__ void operator()() const {
    const Column at = grid.column<N>();
    const int c = at.channel;
    const Factors<N> factors(norm, at);
    const auto means = mean_dy[at.group].template load<N>(c);
    const auto slopes = slope[at.group].template load<N>(c);
    stream_over<kDepth>(
        at.rows,
        [&](uint32_t row) {
          return Packs<T, 3>{dy[row].load(c), x[row].load(c), earlier[row].load(c)};
        },
        [&](uint32_t row, const Packs<T, 3>& in) {
          dx[row].store(c, pack_of<T>(activation, [&](int i, Activation known) {
                          const float gradient = factors.incoming(i, in[0][i], in[1][i], known);
                          return in[2][i] + math::norm_input_gradient(gradient, in[1][i], factors.mean[i],
                                                                      factors.scale[i], means[i], slopes[i]);
                        }));
        });
  }
};

template <class T>
struct NormDirect {
  static constexpr int N = kLanes<T>;
  Matrix<T> dy, x, earlier, dx;
  NormOperands norm;
  Matrix<float> offset, slope;
  float *dgamma, *dbeta;
  bool adds_correction, adds_parameters;
  ColumnGrid grid;

  __device__ void operator()() const {
    const Column at = grid.column<N>();
    const int c = at.channel;
    const Factors<N> factors(norm, at);
    Sums<N> sums;
    stream_over<2>(
        at.rows,
        [&](uint32_t row) {
          return Packs<T, 3>{dy[row].load(c), x[row].load(c), earlier[row].load(c)};
        },
        [&](uint32_t row, const Packs<T, 3>& in) {
          dx[row].store(c, pack_of<T>([&](int i) {
                          const float gradient = factors.incoming(i, in[0][i], in[1][i], Activation::relu);
                          sums.first[i] += gradient;
                          sums.second[i] += gradient * (in[1][i] - factors.mean[i]);
                          return in[2][i] + gradient * factors.scale[i];
                        }));
        });
    add_up(grid, sums, [&](int group, int channel, double sum, double product) {
      const float variance = norm.variance[group].data[channel];
      const float scale = norm.gamma.data[channel] * math::inverse_deviation(variance, norm.epsilon);
      float own_mean = 0;
      float own_slope = 0;
      math::finish_norm_sums(sum, product, grid.group_rows, variance, norm.epsilon,
                             group == 0 && !adds_parameters, own_mean, own_slope, dgamma[channel],
                             dbeta[channel]);
      float& all_offsets = offset[group].data[channel];
      float& all_slopes = slope[group].data[channel];
      all_offsets = (adds_correction ? all_offsets : 0.0F) + scale * own_mean;
      all_slopes = (adds_correction ? all_slopes : 0.0F) + scale * own_slope;
    });
  }
};

template <class T>
struct NormCorrection {
  static constexpr int N = kLanes<T>;
  static constexpr int kDepth = 2;
  Matrix<T> x, dx;
  Matrix<float> mean, offset, slope;
  ColumnGrid grid;

  __device__ void operator()() const {
    const Column at = grid.column<N>();
    const int c = at.channel;
    const auto means = mean[at.group].template load<N>(c);
    const auto offsets = offset[at.group].template load<N>(c);
    const auto slopes = slope[at.group].template load<N>(c);
    stream_over<kDepth>(
        at.rows,
        [&](uint32_t row) {
          return Packs<T, 2>{dx[row].load(c), x[row].load(c)};
        },
        [&](uint32_t row, const Packs<T, 2>& in) {
          dx[row].store(c, pack_of<T>([&](int i) {
                          return in[0][i] - offsets[i] - (in[1][i] - means[i]) * slopes[i];
                        }));
        });
  }
};

struct TrackStatistics {
  struct Channel {
    const float *mean, *variance;
    float *running_mean, *running_variance;
    int64_t count;
    int groups, stride;
  };
  const Channel* channels;
  uint32_t count;
  float keep, share;

  __device__ void operator()() const {
    for_each_of(thread_stride(count), [&](uint32_t index) {
      const Channel c = channels[index];
      math::track_statistics(c.mean, c.variance, c.groups, c.stride, c.count, keep, share, *c.running_mean,
                             *c.running_variance);
    });
  }
};

}  // namespace

Kernel prepare_kernel(Stream& stream, const op::Moments& op, const Memory& m) {
  const Shape& shape = op.x.shape;
  const auto centre = static_cast<uint32_t>(shape.h / 2 * shape.w + shape.w / 2);
  return for_type(op.x.type, [&]<class T>(T) {
    return summing_columns(stream, shape, op.mean.shape.n,
                           Moments<T>{{op.x, m},
                                      {op.addend, m},
                                      {op.addend ? op.addend : op.x, m},
                                      {op.mean, m},
                                      {op.variance, m},
                                      centre});
  });
}

Kernel prepare_kernel(Stream& stream, const op::Normalize& op, const Memory& m) {
  return for_type(op.x.type, [&]<class T>(T) {
    return over_columns(stream, op.y.shape, op.norm.groups(),
                        Normalize<T>{{op.x, m}, {op.addend, m}, {op.y, m}, {op.norm, m}, op.activation});
  });
}

Kernel prepare_kernel(Stream& stream, const op::NormSums& op, const Memory& m) {
  return for_type(op.x.type, [&]<class T>(T) {
    return summing_columns(stream, op.x.shape, op.norm.groups(),
                           NormSums<T>{{op.dy, m},
                                       {op.x, m},
                                       {op.mask, m},
                                       {op.norm, m},
                                       {op.mean_dy, m},
                                       {op.slope, m},
                                       m.at(op.dgamma),
                                       m.at(op.dbeta),
                                       op.activation});
  });
}

Kernel prepare_kernel(Stream& stream, const op::NormBackward& op, const Memory& m) {
  return for_type(op.x.type, [&]<class T>(T) {
    return over_columns(stream, op.x.shape, op.norm.groups(),
                        NormBackward<T>{{op.dy, m},
                                        {op.x, m},
                                        {op.accumulate ? op.dx : View{}, m},
                                        {op.dx, m},
                                        {op.norm, m},
                                        {op.mean_dy, m},
                                        {op.slope, m},
                                        op.activation});
  });
}

Kernel prepare_kernel(Stream& stream, const op::NormDirect& op, const Memory& m) {
  const op::ThroughNorm& t = op.through;
  return for_type(op.x.type, [&]<class T>(T) {
    return summing_columns(stream, op.x.shape, t.norm.groups(),
                           NormDirect<T>{{op.dy, m},
                                         {op.x, m},
                                         {op.accumulate ? op.dx : View{}, m},
                                         {op.dx, m},
                                         {t.norm, m},
                                         {t.offset, m},
                                         {t.slope, m},
                                         m.at(t.dgamma),
                                         m.at(t.dbeta),
                                         t.accumulate_correction,
                                         t.accumulate_parameters});
  });
}

Kernel prepare_kernel(Stream& stream, const op::NormCorrection& op, const Memory& m) {
  return for_type(op.x.type, [&]<class T>(T) {
    return over_columns(
        stream, op.x.shape, op.mean.shape.n,
        NormCorrection<T>{{op.x, m}, {op.dx, m}, {op.mean, m}, {op.offset, m}, {op.slope, m}});
  });
}

Kernel prepare_kernel(Stream& stream, const op::TrackStatistics& op, const Memory& m) {
  std::vector<TrackStatistics::Channel> channels;
  for (const auto& e : op.entries) {
    for (int c = 0; c < e.mean.shape.c; ++c) {
      channels.push_back({m.at(e.mean) + c, m.at(e.variance) + c, m.at(e.running_mean) + c,
                          m.at(e.running_variance) + c, e.count, e.mean.shape.n, e.mean.stride});
    }
  }
  const auto count = static_cast<uint32_t>(channels.size());
  return over_threads(stream, count, TrackStatistics{stream.keep(channels), count, op.keep, op.share});
}

}  // namespace trainctl::cuda
