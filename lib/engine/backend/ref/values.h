#pragma once

#include <algorithm>
#include <cmath>
#include <numbers>

#include "lib/engine/backend/device.h"

namespace trainctl::ref {

struct Activated {
  double value, slope;
};

inline Activated activate(Activation activation, double x) {
  switch (activation) {
    case Activation::identity: break;
    case Activation::relu: return {std::max(x, 0.0), x <= 0 ? 0.0 : 1.0};
    case Activation::gelu: {
      const double below = std::erfc(-x / std::numbers::sqrt2) / 2;
      return {x * below, below + x * std::exp(-x * x / 2) / std::sqrt(2 * std::numbers::pi)};
    }
    case Activation::silu: {
      const double share = 1 / (1 + std::exp(-x));
      return {x * share, share * (1 + x * (1 - share))};
    }
    case Activation::hardswish:
      return {x * std::clamp(x + 3, 0.0, 6.0) / 6, x <= -3 ? 0 : x >= 3 ? 1 : (2 * x + 3) / 6};
  }
  return {x, 1};
}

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

inline float nearest_bfloat16(float value) {
  int exponent = 0;
  const float fraction = std::frexp(value, &exponent);
  return std::ldexp(std::nearbyint(fraction * 256) / 256, exponent);
}

/// A dense tensor of doubles.
class Values {
 public:
  explicit Values(const Shape& shape, double fill = 0) : shape_(shape), values_(shape.elements(), fill) {}
  explicit Values(const Tensor& tensor) : Values(tensor.shape) {
    for_each_value(shape_, [&](int64_t pixel, int c) { (*this)(pixel, c) = tensor.row(pixel)[c]; });
  }

  double& operator()(int64_t pixel, int c) { return values_[pixel * shape_.c + c]; }

  /// To the nearest float, and from there to eight significant bits.
  void round_to_bfloat16() {
    for (double& value : values_) value = nearest_bfloat16(static_cast<float>(value));
  }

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
    return std::sqrt(norm.variance.row(group(pixel))[c] + double{norm.epsilon});
  }
  double centred(int64_t pixel, int c) const {
    return double{x.row(pixel)[c]} - norm.mean.row(group(pixel))[c];
  }
  double standardized(int64_t pixel, int c) const { return centred(pixel, c) / deviation(pixel, c); }
  double output(int64_t pixel, int c) const { return norm.gamma[c] * standardized(pixel, c) + norm.beta[c]; }
  double incoming(const Tensor& dy, Activation activation, int64_t pixel, int c) const {
    return dy.row(pixel)[c] * activate(activation, output(pixel, c)).slope;
  }

  Tensor x;
  NormTensors norm;
  int64_t count;
};

}  // namespace trainctl::ref
