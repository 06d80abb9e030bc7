#include "lib/engine/backend/ref/ref_ops.h"

namespace trainctl::ref {
namespace {

// The element-wise layers in double precision. Finite differences and PyTorch check the formulas themselves.
namespace precise {

double Constant(double /*like*/, float value) { return value; }
double IfThenElse(bool condition, double yes, double no) { return condition ? yes : no; }
double Min(double a, double b) { return std::min(a, b); }
double Max(double a, double b) { return std::max(a, b); }
double MulAdd(double a, double b, double c) { return a * b + c; }
double Quotient(double a, double b) { return a / b; }
double Sqrt(double x) { return std::sqrt(x); }
double Exp(double x) { return std::exp(x); }
double Log(double x) { return std::log(x); }
double Tanh(double x) { return std::tanh(x); }

#include "lib/engine/math/formulas.inc"
#include "lib/engine/math/functions.inc"

}  // namespace precise

/// The pixel of a tensor that is repeated, or summed, to meet this pixel of `domain`.
int64_t pixel_within(const Shape& own, const Shape& domain, int64_t pixel) {
  const int64_t n = pixel / domain.w / domain.h % own.n;
  return (n * own.h + pixel / domain.w % domain.h % own.h) * own.w + pixel % domain.w % own.w;
}

/// Calls visit(pixel, first channel, end channel) for each group of a softmax.
template <class Visit>
void for_each_group(const Shape& shape, int groups, Visit visit) {
  const int width = shape.c / groups;
  for (int64_t pixel = 0; pixel < shape.pixels(); ++pixel) {
    for (int first = 0; first < shape.c; first += width) visit(pixel, first, first + width);
  }
}

}  // namespace

void run(const op::Fill& op, const Memory& memory) {
  const Tensor y = memory.tensor(op.y);
  for_each_value(y.shape, [&](int64_t pixel, int c) {
    y.row(pixel)[c] = (*op.values)[(pixel * y.shape.c + c) % op.values->size()];
  });
}

void run(const op::Map& op, const Memory& memory) {
  const Tensor dy = memory.tensor(op.dy);
  Values values(memory.tensor(op.x));
  precise::visit_function(op.function.index, [&](auto function) {
    for_each_value(op.x.shape, [&](int64_t pixel, int c) {
      double& x = values(pixel, c);
      x = dy ? dy.row(pixel)[c] * function.slope(x, op.function.a, op.function.b)
             : function.value(x, op.function.a, op.function.b);
    });
  });
  values.store(memory.tensor(op.y), op.accumulate);
}

void run(const op::Combine& op, const Memory& memory) {
  const Shape domain = op.domain();
  const Tensor a = memory.tensor(op.a);
  const Tensor b = memory.tensor(op.b);
  Values y(op.y.shape);
  for_each_value(domain, [&](int64_t pixel, int c) {
    const auto of = [&](const Tensor& t) -> double {
      return t.row(pixel_within(t.shape, domain, pixel))[c % t.shape.c];
    };
    const double value = !b ? of(a) : op.kind == op::Combine::Kind::add ? of(a) + of(b) : of(a) * of(b);
    y(pixel_within(op.y.shape, domain, pixel), c % op.y.shape.c) += op.factor * value;
  });
  y.store(memory.tensor(op.y), op.accumulate);
}

void run(const op::Gather& op, const Memory& memory) {
  const op::Gather::Table& table = *op.table;
  const int run = table.run;
  const Tensor x = memory.tensor(op.x);
  const int64_t example_in = x.shape.elements() / x.shape.n;
  const int64_t example_out = op.y.shape.elements() / x.shape.n;
  Values y(op.y.shape);
  for_each_value(op.y.shape, [&](int64_t pixel, int c) {
    const int64_t element = pixel * op.y.shape.c + c;
    const int64_t own_run = element % example_out / run;
    for (int listed = table.starts[own_run]; listed < table.starts[own_run + 1]; ++listed) {
      const int64_t source =
          element / example_out * example_in + int64_t{table.sources[listed]} * run + element % run;
      y(pixel, c) += x.row(source / x.shape.c)[source % x.shape.c];
    }
  });
  y.store(memory.tensor(op.y), op.accumulate);
}

void run(const op::MatMul& op, const Memory& memory) {
  const Tensor a = memory.tensor(op.a);
  const Tensor b = memory.tensor(op.b);
  const int columns = op.y.shape.c / op.heads;
  const int depth = op.transposes_a ? a.shape.w : a.shape.c / op.heads;
  Values y(op.y.shape);
  for_each_value(op.y.shape, [&](int64_t pixel, int c) {
    const auto entry = [&](const Tensor& t, bool transposed, int64_t row, int64_t column) -> double {
      if (transposed) std::swap(row, column);
      return t.row(pixel / op.y.shape.w * t.shape.w + row)[c / columns * (t.shape.c / op.heads) + column];
    };
    for (int k = 0; k < depth; ++k)
      y(pixel, c) +=
          entry(a, op.transposes_a, pixel % op.y.shape.w, k) * entry(b, op.transposes_b, k, c % columns);
    y(pixel, c) *= op.factor;
  });
  y.store(memory.tensor(op.y), op.accumulate);
}

void run(const op::Softmax& op, const Memory& memory) {
  Values y(memory.tensor(op.x));
  for_each_group(op.x.shape, op.groups, [&](int64_t pixel, int first, int end) {
    double largest = y(pixel, first);
    double sum = 0;
    for (int c = first; c < end; ++c) largest = std::max(largest, y(pixel, c));
    for (int c = first; c < end; ++c) sum += y(pixel, c) = std::exp(y(pixel, c) - largest);
    for (int c = first; c < end; ++c) y(pixel, c) /= sum;
  });
  y.store(memory.tensor(op.y));
}

void run(const op::SoftmaxBackward& op, const Memory& memory) {
  Values y(memory.tensor(op.y));
  Values dx(memory.tensor(op.dy));
  for_each_group(op.y.shape, op.groups, [&](int64_t pixel, int first, int end) {
    double expected = 0;
    for (int c = first; c < end; ++c) expected += y(pixel, c) * dx(pixel, c);
    for (int c = first; c < end; ++c) dx(pixel, c) = y(pixel, c) * (dx(pixel, c) - expected);
  });
  dx.store(memory.tensor(op.dx), op.accumulate);
}

void run(const op::LayerNorm& op, const Memory& memory) {
  const float* gamma = memory.at(op.gamma);
  const float* beta = memory.at(op.beta);
  const int channels = op.x.shape.c;
  Values y(memory.tensor(op.x));
  for (int64_t pixel = 0; pixel < op.x.shape.pixels(); ++pixel) {
    double mean = 0;
    double variance = 0;
    for (int c = 0; c < channels; ++c) mean += y(pixel, c) / channels;
    for (int c = 0; c < channels; ++c) variance += std::pow(y(pixel, c) - mean, 2) / channels;
    const double inverse = 1 / std::sqrt(variance + op.epsilon);
    for (int c = 0; c < channels; ++c)
      y(pixel, c) = (y(pixel, c) - mean) * inverse * (op.gamma ? gamma[c] : 1) + (op.beta ? beta[c] : 0);
    if (!op.moments) continue;
    float* moments = memory.tensor(op.moments).row(pixel);
    moments[0] = static_cast<float>(mean);
    moments[1] = static_cast<float>(inverse);
  }
  y.store(memory.tensor(op.y));
}

void run(const op::LayerNormBackward& op, const Memory& memory) {
  const float* gamma = memory.at(op.gamma);
  const int channels = op.x.shape.c;
  Values x(memory.tensor(op.x));
  Values moments(memory.tensor(op.moments));
  Values dx(memory.tensor(op.dy));
  Values dgamma(vector_shape(channels));
  Values dbeta(vector_shape(channels));
  for (int64_t pixel = 0; pixel < op.x.shape.pixels(); ++pixel) {
    double mean = 0;
    double slope = 0;
    for (int c = 0; c < channels; ++c) {
      x(pixel, c) = (x(pixel, c) - moments(pixel, 0)) * moments(pixel, 1);
      dgamma(0, c) += dx(pixel, c) * x(pixel, c);
      dbeta(0, c) += dx(pixel, c);
      dx(pixel, c) *= op.gamma ? gamma[c] : 1;
      mean += dx(pixel, c) / channels;
      slope += dx(pixel, c) * x(pixel, c) / channels;
    }
    for (int c = 0; c < channels; ++c)
      dx(pixel, c) = (dx(pixel, c) - mean - x(pixel, c) * slope) * moments(pixel, 1);
  }
  if (op.dx) dx.store(memory.tensor(op.dx), op.accumulate);
  if (op.dgamma) dgamma.store(memory.tensor(op.dgamma));
  if (op.dbeta) dbeta.store(memory.tensor(op.dbeta));
}

}  // namespace trainctl::ref
