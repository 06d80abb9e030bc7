// The element-wise layers, each a file of functions/. A file is named as PyTorch names the operator, and
// holds the function's value, its slope and its ONNX form. `a` and `b` are the operator's first two numbers.
// There is no include guard, because SIMD code includes this file once for each instruction set.
// The including namespace supplies formulas.inc, Exp, Log and Tanh.

/// The exponential stays finite, and a NaN comes through.
template <class T>
TRAINCTL_HD inline T logistic(T x) {
  const T one = Constant(x, 1.0F);
  const T far = Constant(x, -80.0F);
  return Quotient(one, one + Exp(Constant(x, 0.0F) - IfThenElse(x < far, far, x)));
}

/// Past 20, float32 cannot tell the result from x.
template <class T>
TRAINCTL_HD inline T softplus(T x) {
  const T far = Constant(x, 20.0F);
  return IfThenElse(x < far, Log(Constant(x, 1.0F) + Exp(Min(x, far))), x);
}

/// Lets a NaN through, so that divergence shows.
template <class T>
TRAINCTL_HD inline T clamped(T x, float low, float high) {
  return IfThenElse(x < Constant(x, low), Constant(x, low),
                    IfThenElse(x > Constant(x, high), Constant(x, high), x));
}

/// `inside` where x is strictly between the bounds, and zero elsewhere.
template <class T>
TRAINCTL_HD inline T if_between(T x, float low, float high, float inside) {
  const T zero = Constant(x, 0.0F);
  return IfThenElse(x > Constant(x, low), IfThenElse(x < Constant(x, high), Constant(x, inside), zero), zero);
}

#include "function_list.inc"
