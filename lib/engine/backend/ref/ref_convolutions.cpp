#include <algorithm>

#include "lib/engine/backend/ref/ref_ops.h"
#include "lib/engine/backend/ref/values.h"

namespace trainctl::ref {
namespace {

Values conv_input(const View& x, const std::optional<op::Norm>& norm, Activation activation,
                  const Memory& memory) {
  Values input(memory.tensor(x));
  std::optional<Normalizer> normalizer;
  if (norm) normalizer.emplace(x, *norm, memory);
  if (!norm && activation == Activation::identity) return input;
  for_each_value(x.shape, [&](int64_t pixel, int c) {
    input(pixel, c) = activate(activation, norm ? normalizer->output(pixel, c) : input(pixel, c)).value;
  });
  return input;
}

/// Which products a convolution is made of.
struct Wiring {
  Shape input, output;
  Window window;
  bool is_depthwise = false;

  /// Calls visit(output pixel, output channel, input pixel, input channel, filter pixel, filter channel).
  template <class Visit>
  void for_each_product(Visit visit) const {
    for_each_tap(input, output, window, [&](int64_t out, int tap, int64_t in) {
      for (int k = 0; k < output.c; ++k) {
        const int first = is_depthwise ? k : 0;
        for (int c = 0; c < (is_depthwise ? 1 : input.c); ++c)
          visit(out, k, in, first + c, int64_t{k} * window.h * window.w + tap, c);
      }
    });
  }
};

Values factor(Values values, bool rounds) {
  if (rounds) values.round_to_bfloat16();
  return values;
}

Values convolution(const Wiring& wiring, Values input, const View& filters, bool rounds,
                   const Memory& memory) {
  Values x = factor(std::move(input), rounds);
  Values weights = factor(Values(memory.tensor(filters)), rounds);
  Values y(wiring.output);
  wiring.for_each_product([&](int64_t out, int k, int64_t in, int c, int64_t tap, int own) {
    y(out, k) += x(in, c) * weights(tap, own);
  });
  return y;
}

Values transposed_convolution(const Wiring& wiring, Values gradient, const View& filters, bool rounds,
                              const Memory& memory) {
  Values dy = factor(std::move(gradient), rounds);
  Values weights = factor(Values(memory.tensor(filters)), rounds);
  Values dx(wiring.input);
  wiring.for_each_product([&](int64_t out, int k, int64_t in, int c, int64_t tap, int own) {
    dx(in, c) += dy(out, k) * weights(tap, own);
  });
  return dx;
}

void store_filter_gradient(const Wiring& wiring, Values input, Values gradient, const View& to, bool rounds,
                           const Memory& memory) {
  Values x = factor(std::move(input), rounds);
  Values dy = factor(std::move(gradient), rounds);
  Values dweights(to.shape);
  wiring.for_each_product([&](int64_t out, int k, int64_t in, int c, int64_t tap, int own) {
    dweights(tap, own) += dy(out, k) * x(in, c);
  });
  dweights.store(memory.tensor(to));
}

/// Turns the gradient of activation(norm(x)) into the direct part of x's, and stores the rest.
void pass_through(const op::ThroughNorm& op, const View& x, Values& gradient, const Memory& memory) {
  const Normalizer n(x, op.norm, memory);
  Values offset(op.offset.shape);
  Values slope(op.slope.shape);
  Values dgamma(op.dgamma.shape);
  Values dbeta(op.dbeta.shape);
  for_each_value(x.shape, [&](int64_t pixel, int c) {
    const double g = gradient(pixel, c) * activate(op.activation, n.output(pixel, c)).slope;
    dbeta(0, c) += g;
    dgamma(0, c) += g * n.standardized(pixel, c);
    const double direct = gradient(pixel, c) = g * n.norm.gamma[c] / n.deviation(pixel, c);
    offset(n.group(pixel), c) += direct / static_cast<double>(n.count);
    slope(n.group(pixel), c) +=
        direct * n.standardized(pixel, c) / n.deviation(pixel, c) / static_cast<double>(n.count);
  });
  offset.store(memory.tensor(op.offset), op.accumulate_correction);
  slope.store(memory.tensor(op.slope), op.accumulate_correction);
  dgamma.store(memory.tensor(op.dgamma), op.accumulate_parameters);
  dbeta.store(memory.tensor(op.dbeta), op.accumulate_parameters);
}

}  // namespace

void run(const op::ConvForward& op, const Memory& memory) {
  Values y = convolution({op.x.shape, op.y.shape, op.window, op.is_depthwise},
                         conv_input(op.x, op.input_norm, op.input_activation, memory), op.weights, op.rounds,
                         memory);
  op.pool ? pool(*op.pool, y, memory) : y.store(memory.tensor(op.y));
  if (op.finish) run(*op.finish, memory);
  if (op.moments) run(*op.moments, memory);
}

void run(const op::ConvBackwardData& op, const Memory& memory) {
  transposed_convolution({op.dx.shape, op.dy.shape, op.window}, Values(memory.tensor(op.dy)), op.weights,
                         false, memory)
      .store(memory.tensor(op.dx), op.accumulate);
}

void run(const op::ConvBackwardWeights& op, const Memory& memory) {
  store_filter_gradient({op.x.shape, op.dy.shape, op.window}, Values(memory.tensor(op.x)),
                        Values(memory.tensor(op.dy)), op.dweights, false, memory);
}

void run(const op::ConvBackward& op, const Memory& memory) {
  if (op.correction) run(*op.correction, memory);
  if (op.mask) run(*op.mask, memory);
  const Values dy = op.unpool        ? input_gradient(*op.unpool, memory)
                    : op.output_norm ? input_gradient(*op.output_norm, memory)
                                     : Values(memory.tensor(op.dy));
  const Values x = op.through ? conv_input(op.x, op.through->norm, op.through->activation, memory)
                              : conv_input(op.x, std::nullopt, op.input_activation, memory);
  const Wiring wiring{op.x.shape, op.dy.shape, op.window, op.is_depthwise};
  store_filter_gradient(wiring, x, dy, op.dweights, op.rounds, memory);
  if (!op.dx) return;
  Values dx = transposed_convolution(wiring, dy, op.weights, op.rounds, memory);
  if (op.through) pass_through(*op.through, op.x, dx, memory);
  dx.store(memory.tensor(op.dx), op.accumulate);
  if (op.input_activation != Activation::identity)
    run(op::PointwiseBackward{op.dx, op.x, {}, op.input_activation}, memory);
}

void run(const op::Depthwise& op, const Memory& memory) { run(op::as_convolution(op), memory); }

void run(const op::DepthwiseBackward& op, const Memory& memory) { run(op::as_convolution(op), memory); }

void run(const op::NormDirect& op, const Memory& memory) {
  Values dx(memory.tensor(op.dy));
  pass_through(op.through, op.x, dx, memory);
  dx.store(memory.tensor(op.dx), op.accumulate);
}

void run(const op::Recast& op, const Memory& memory) {
  for (const op::Recast::Entry& entry : op.entries) {
    const Tensor from = memory.tensor(entry.from);
    const Tensor to = memory.tensor(entry.to);
    for_each_value(to.shape, [&](int64_t pixel, int c) {
      to.row(pixel)[c] = pixel < from.shape.pixels() && c < from.shape.c ? from.row(pixel)[c] : 0;
    });
  }
}

}  // namespace trainctl::ref
