#include <algorithm>
#include <cmath>
#include <numeric>

#include "lib/backend/ref/ref_ops.h"
#include "lib/core/random.h"

namespace trainctl::ref {
namespace {

constexpr double kEpsilon = 1e-5;

template <class Visit>
void for_each_value(const Shape& shape, Visit visit) {
  for (int64_t pixel = 0; pixel < shape.pixels(); ++pixel) {
    for (int c = 0; c < shape.c; ++c) visit(pixel, c);
  }
}

/// Calls visit(output pixel, tap, input pixel) for each tap that lands inside the input.
template <class Visit>
void for_each_tap(const Shape& input, const Shape& output, const Window& window, Visit visit) {
  for (int64_t pixel = 0; pixel < output.pixels(); ++pixel) {
    const int64_t n = pixel / output.w / output.h;
    for (int tap = 0; tap < window.h * window.w; ++tap) {
      const int64_t y = pixel / output.w % output.h * window.stride - window.pad + tap / window.w;
      const int64_t x = pixel % output.w * window.stride - window.pad + tap % window.w;
      if (y >= 0 && y < input.h && x >= 0 && x < input.w) visit(pixel, tap, (n * input.h + y) * input.w + x);
    }
  }
}

/// A dense tensor of doubles.
class Values {
 public:
  explicit Values(const Shape& shape, double fill = 0) : shape_(shape), values_(shape.elements(), fill) {}
  explicit Values(const Tensor& tensor) : Values(tensor.shape) {
    for_each_value(shape_, [&](int64_t pixel, int c) { (*this)(pixel, c) = tensor.row(pixel)[c]; });
  }

  double& operator()(int64_t pixel, int c) { return values_[pixel * shape_.c + c]; }

  void store(const Tensor& to, bool accumulate = false) {
    for_each_value(shape_, [&](int64_t pixel, int c) {
      to.row(pixel)[c] = static_cast<float>((*this)(pixel, c) + (accumulate ? to.row(pixel)[c] : 0.0));
    });
  }

 private:
  Shape shape_;
  std::vector<double> values_;
};

/// BatchNorm over a tensor, as in the paper.
struct Normalizer {
  Normalizer(const View& input, const op::Norm& operands, const Memory& memory)
      : x(memory.tensor(input)),
        norm(memory.tensors(operands)),
        count(input.shape.pixels() / operands.groups()) {}

  int64_t group(int64_t pixel) const { return pixel / count; }
  double deviation(int64_t pixel, int c) const {
    return std::sqrt(norm.variance.row(group(pixel))[c] + kEpsilon);
  }
  double centred(int64_t pixel, int c) const {
    return double{x.row(pixel)[c]} - norm.mean.row(group(pixel))[c];
  }
  double standardized(int64_t pixel, int c) const { return centred(pixel, c) / deviation(pixel, c); }
  double output(int64_t pixel, int c) const { return norm.gamma[c] * standardized(pixel, c) + norm.beta[c]; }
  double incoming(const Tensor& dy, bool relu, int64_t pixel, int c) const {
    return relu && output(pixel, c) <= 0 ? 0.0 : dy.row(pixel)[c];
  }

  Tensor x;
  NormTensors norm;
  int64_t count;
};

Values conv_input(const View& x, const std::optional<op::Norm>& norm, const Memory& memory) {
  Values input(memory.tensor(x));
  if (norm) {
    const Normalizer normalizer(x, *norm, memory);
    for_each_value(
        x.shape, [&](int64_t pixel, int c) { input(pixel, c) = std::max(normalizer.output(pixel, c), 0.0); });
  }
  return input;
}

/// Calls visit(output pixel, output channel, input pixel, input channel, filter pixel) for each product.
template <class Visit>
void for_each_product(const Shape& input, const Shape& output, const Window& window, Visit visit) {
  for_each_tap(input, output, window, [&](int64_t out, int tap, int64_t in) {
    for (int k = 0; k < output.c; ++k) {
      for (int c = 0; c < input.c; ++c) visit(out, k, in, c, int64_t{k} * window.h * window.w + tap);
    }
  });
}

}  // namespace

void run(const op::Augment& op, const Memory& memory) {
  const auto images = memory.tensor<uint8_t>(op.images);
  const Tensor out = memory.tensor(op.y);
  const Shape& shape = out.shape;
  for_each_value(shape, [&](int64_t pixel, int c) {
    const int64_t n = pixel / shape.w / shape.h;
    const ExampleInfo& info = memory.at<ExampleInfo>(op.examples)[n];
    const auto y = static_cast<int>(pixel / shape.w % shape.h);
    const auto x = static_cast<int>(pixel % shape.w);
    const bool inside = images.contains(y + info.shift_y, x + info.shift_x);
    const double value = inside ? images.pixel(n, y + info.shift_y, x + info.shift_x)[c] : 0;
    out.pixel(n, y, info.mirror != 0 ? shape.w - 1 - x : x)[c] =
        static_cast<float>((value - op.statistics.mean[c]) / op.statistics.deviation[c]);
  });
}

void run(const op::Pointwise& op, const Memory& memory) {
  Values y(memory.tensor(op.x));
  const Tensor addend = memory.tensor(op.addend);
  const float* bias = memory.at(op.bias);
  for_each_value(op.y.shape, [&](int64_t pixel, int c) {
    if (bias != nullptr) y(pixel, c) += bias[c];
    if (addend) y(pixel, c) += addend.row(pixel)[c];
    if (op.relu) y(pixel, c) = std::max(y(pixel, c), 0.0);
  });
  y.store(memory.tensor(op.y));
}

void run(const op::PointwiseBackward& op, const Memory& memory) {
  const Tensor dy = memory.tensor(op.dy);
  const Tensor y = memory.tensor(op.y);
  Values dbias(vector_shape(dy.shape.c));
  for_each_value(dy.shape, [&](int64_t pixel, int c) {
    if (y && y.row(pixel)[c] <= 0) dy.row(pixel)[c] = 0;
    dbias(0, c) += dy.row(pixel)[c];
  });
  if (op.dbias) dbias.store(memory.tensor(op.dbias));
}

void run(const op::Moments& op, const Memory& memory) {
  Values x(memory.tensor(op.x));
  const int64_t count = op.x.shape.pixels() / op.mean.shape.n;
  const auto divisor = static_cast<double>(count);
  Values mean(op.mean.shape);
  Values variance(op.mean.shape);
  for_each_value(op.x.shape, [&](int64_t pixel, int c) { mean(pixel / count, c) += x(pixel, c) / divisor; });
  for_each_value(op.x.shape, [&](int64_t pixel, int c) {
    variance(pixel / count, c) += std::pow(x(pixel, c) - mean(pixel / count, c), 2) / divisor;
  });
  mean.store(memory.tensor(op.mean));
  variance.store(memory.tensor(op.variance));
}

void run(const op::Normalize& op, const Memory& memory) {
  const Normalizer normalizer(op.x, op.norm, memory);
  const Tensor addend = memory.tensor(op.addend);
  const Tensor y = memory.tensor(op.y);
  for_each_value(y.shape, [&](int64_t pixel, int c) {
    const double sum = normalizer.output(pixel, c) + (addend ? addend.row(pixel)[c] : 0.0);
    y.row(pixel)[c] = static_cast<float>(op.relu ? std::max(sum, 0.0) : sum);
  });
}

void run(const op::NormSums& op, const Memory& memory) {
  const Normalizer n(op.x, op.norm, memory);
  const Tensor dy = memory.tensor(op.dy);
  const auto count = static_cast<double>(n.count);
  Values mean_dy(op.mean_dy.shape);
  Values slope(op.slope.shape);
  Values dgamma(op.dgamma.shape);
  Values dbeta(op.dbeta.shape);
  for_each_value(dy.shape, [&](int64_t pixel, int c) {
    const double g = n.incoming(dy, op.relu, pixel, c);
    dbeta(0, c) += g;
    dgamma(0, c) += g * n.standardized(pixel, c);
    mean_dy(n.group(pixel), c) += g / count;
    slope(n.group(pixel), c) += g * n.standardized(pixel, c) / n.deviation(pixel, c) / count;
  });
  mean_dy.store(memory.tensor(op.mean_dy));
  slope.store(memory.tensor(op.slope));
  dgamma.store(memory.tensor(op.dgamma));
  dbeta.store(memory.tensor(op.dbeta));
}

void run(const op::NormBackward& op, const Memory& memory) {
  const Normalizer n(op.x, op.norm, memory);
  const Tensor dy = memory.tensor(op.dy);
  Values mean_dy(memory.tensor(op.mean_dy));
  Values slope(memory.tensor(op.slope));
  Values dx(op.dx.shape);
  for_each_value(dy.shape, [&](int64_t pixel, int c) {
    const double through_moments =
        mean_dy(n.group(pixel), c) + slope(n.group(pixel), c) * n.centred(pixel, c);
    dx(pixel, c) =
        n.norm.gamma[c] / n.deviation(pixel, c) * (n.incoming(dy, op.relu, pixel, c) - through_moments);
  });
  dx.store(memory.tensor(op.dx), op.accumulate);
}

void run(const op::TrackStatistics& op, const Memory& memory) {
  const auto blend = [&](const View& batch, double factor, const View& running) {
    Values values(memory.tensor(batch));
    Values blended(memory.tensor(running));
    for (int c = 0; c < running.shape.c; ++c) blended(0, c) *= op.keep;
    for_each_value(batch.shape, [&](int64_t group, int c) {
      blended(0, c) += op.share * factor * values(group, c) / batch.shape.n;
    });
    blended.store(memory.tensor(running));
  };
  for (const auto& entry : op.entries) {
    const auto count = static_cast<double>(entry.count);
    blend(entry.mean, 1, entry.running_mean);
    blend(entry.variance, count > 1 ? count / (count - 1) : 1, entry.running_variance);
  }
}

void run(const op::FoldNorm& op, const Memory& memory) {
  const NormTensors norm = memory.tensors(op.norm);
  const int64_t filter_size = op.weights.shape.elements() / op.weights.shape.n;
  for (int k = 0; k < op.weights.shape.n; ++k) {
    const double factor = norm.gamma[k] / std::sqrt(norm.variance.data[k] + kEpsilon);
    for (int64_t i = k * filter_size; i < (k + 1) * filter_size; ++i) {
      memory.at(op.folded_weights)[i] = static_cast<float>(factor * memory.at(op.weights)[i]);
    }
    const double bias = op.bias ? memory.at(op.bias)[k] : 0.0;
    memory.at(op.folded_bias)[k] = static_cast<float>(factor * (bias - norm.mean.data[k]) + norm.beta[k]);
  }
}

void run(const op::ConvForward& op, const Memory& memory) {
  Values x = conv_input(op.x, op.input_norm, memory);
  Values weights(memory.tensor(op.weights));
  Values y(op.y.shape);
  for_each_product(
      op.x.shape, op.y.shape, op.window,
      [&](int64_t out, int k, int64_t in, int c, int64_t tap) { y(out, k) += x(in, c) * weights(tap, c); });
  y.store(memory.tensor(op.y));
  if (op.finish) run(*op.finish, memory);
  if (op.moments) run(*op.moments, memory);
}

void run(const op::ConvBackwardData& op, const Memory& memory) {
  Values dy(memory.tensor(op.dy));
  Values weights(memory.tensor(op.weights));
  Values dx(op.dx.shape);
  for_each_product(
      op.dx.shape, op.dy.shape, op.window,
      [&](int64_t out, int k, int64_t in, int c, int64_t tap) { dx(in, c) += dy(out, k) * weights(tap, c); });
  dx.store(memory.tensor(op.dx), op.accumulate);
  if (op.sums) run(*op.sums, memory);
}

void run(const op::ConvBackwardWeights& op, const Memory& memory) {
  Values x = conv_input(op.x, op.input_norm, memory);
  Values dy(memory.tensor(op.dy));
  Values dweights(op.dweights.shape);
  for_each_product(
      op.x.shape, op.dy.shape, op.window,
      [&](int64_t out, int k, int64_t in, int c, int64_t tap) { dweights(tap, c) += dy(out, k) * x(in, c); });
  dweights.store(memory.tensor(op.dweights));
}

void run(const op::PoolForward& op, const Memory& memory) {
  Values x(memory.tensor(op.x));
  Values y(op.y.shape, op.kind == PoolKind::max ? -HUGE_VAL : 0.0);
  const auto argmax = memory.tensor<uint8_t>(op.argmax);
  for_each_tap(op.x.shape, op.y.shape, op.window, [&](int64_t out, int tap, int64_t in) {
    for (int c = 0; c < op.y.shape.c; ++c) {
      if (op.kind == PoolKind::mean) {
        y(out, c) += x(in, c) / (op.window.h * op.window.w);
      } else if (x(in, c) > y(out, c)) {
        y(out, c) = x(in, c);
        if (argmax) argmax.row(out)[c] = static_cast<uint8_t>(tap);
      }
    }
  });
  y.store(memory.tensor(op.y));
}

void run(const op::PoolBackward& op, const Memory& memory) {
  Values dy(memory.tensor(op.dy));
  Values dx(op.dx.shape);
  const auto argmax = memory.tensor<uint8_t>(op.argmax);
  for_each_tap(op.dx.shape, op.dy.shape, op.window, [&](int64_t out, int tap, int64_t in) {
    for (int c = 0; c < op.dy.shape.c; ++c) {
      if (op.kind == PoolKind::mean) {
        dx(in, c) += dy(out, c) / (op.window.h * op.window.w);
      } else if (argmax.row(out)[c] == tap) {
        dx(in, c) += dy(out, c);
      }
    }
  });
  dx.store(memory.tensor(op.dx), op.accumulate);
}

void run(const op::Dropout& op, const Memory& memory) {
  Values y(memory.tensor(op.x));
  const Shape& shape = op.x.shape;
  const int64_t area = shape.pixels() / shape.n;
  for_each_value(shape, [&](int64_t pixel, int c) {
    const Random random(memory.at<ExampleInfo>(op.examples)[pixel / area].dropout_key + op.layer);
    y(pixel, c) = random.uniform_at(pixel % area * shape.c + c) < op.rate ? 0 : y(pixel, c) / (1.0 - op.rate);
  });
  y.store(memory.tensor(op.y), op.accumulate);
}

void run(const op::Loss& op, const Memory& memory) {
  Values logits(memory.tensor(op.logits));
  Values dlogits(op.logits.shape);
  Metrics& metrics = *memory.at<Metrics>(op.metrics);
  const int classes = op.logits.shape.c;
  for (int n = 0; n < op.logits.shape.n; ++n) {
    const int label = memory.at<ExampleInfo>(op.examples)[n].label;
    if (label < 0) continue;
    std::vector<int> ranking(classes);
    std::iota(ranking.begin(), ranking.end(), 0);
    std::stable_sort(ranking.begin(), ranking.end(),
                     [&](int a, int b) { return logits(n, a) > logits(n, b); });
    const double largest = logits(n, ranking[0]);
    double partition = 0;
    for (int c = 0; c < classes; ++c) partition += std::exp(logits(n, c) - largest);
    for (int c = 0; c < classes; ++c) {
      const double log_probability = logits(n, c) - largest - std::log(partition);
      const double target = (c == label ? 1.0 - op.smoothing : 0.0) + double{op.smoothing} / classes;
      metrics.loss -= target * log_probability;
      dlogits(n, c) = std::exp(log_probability) - target;
    }
    const auto rank = std::find(ranking.begin(), ranking.end(), label) - ranking.begin();
    metrics.correct += rank == 0 ? 1 : 0;
    metrics.correct_top_k += rank < op.top_k ? 1 : 0;
    metrics.examples += 1;
  }
  if (op.dlogits) dlogits.store(memory.tensor(op.dlogits));
}

}  // namespace trainctl::ref
