// Element formulas, written once over T: a float on the host or a GPU, or a SIMD vector.
// There is no include guard, because SIMD code includes this file once for each instruction set.
// The including namespace supplies Constant, IfThenElse, Min, Max, MulAdd, Quotient and Sqrt.

template <class T>
TRAINCTL_HD inline T inverse_deviation(T variance, float epsilon) {
  return Constant(variance, 1.0F) / Sqrt(variance + Constant(variance, epsilon));
}

/// `scale` is gamma over the deviation.
template <class T>
TRAINCTL_HD inline T normalized(T x, T mean, T scale, T beta) {
  return (x - mean) * scale + beta;
}

/// Lets a NaN through, so that divergence shows.
template <class T>
TRAINCTL_HD inline T rectified(T x) {
  const T zero = Constant(x, 0.0F);
  return IfThenElse(x < zero, zero, x);
}

template <class T>
TRAINCTL_HD inline T rectified_gradient(T dy, T y) {
  const T zero = Constant(y, 0.0F);
  return IfThenElse(y > zero, dy, zero);
}

/// The coefficients go from the constant up.
template <class T, class... Higher>
TRAINCTL_HD inline T polynomial(T x, float constant, Higher... higher) {
  if constexpr (sizeof...(higher) == 0) {
    return Constant(x, constant);
  } else {
    return MulAdd(polynomial(x, higher...), x, Constant(x, constant));
  }
}

// The normal distribution function and GELU's slope are each a half plus an odd rational function. These are
// minimax fits, within 3.1e-7 in float32, and need no exponential. Past the reach, both are 0 or 1.
constexpr float kGeluReach = 5.5F;

template <class T>
TRAINCTL_HD inline T gelu(T x) {
  const T near = Min(x, Constant(x, kGeluReach));
  const T t = near * near;
  const T ratio = Quotient(
      polynomial(t, 0.398942232F, 0.0338527896F, 0.00467726961F, 0.000168827188F, 6.352132e-06F,
                 2.27493189e-08F),
      polynomial(t, 1.0F, 0.251522273F, 0.028645955F, 0.00188445335F, 7.36480069e-05F, 1.19750359e-06F));
  return IfThenElse(x < Constant(x, -kGeluReach), Constant(x, 0.0F), x * (near * ratio + Constant(x, 0.5F)));
}

template <class T>
TRAINCTL_HD inline T gelu_slope(T x) {
  const T near = Max(Min(x, Constant(x, kGeluReach)), Constant(x, -kGeluReach));
  const T t = near * near;
  return Quotient(near * polynomial(t, 0.797885299F, -0.0309439059F, 0.0142190382F, 2.05933866e-05F,
                                    3.58031866e-05F, 1.90872044e-07F),
                  polynomial(t, 1.0F, 0.294558764F, 0.0409885198F, 0.00352182006F, 0.000192060383F,
                             8.88711475e-06F)) +
         Constant(x, 0.5F);
}

// The logistic function is a half plus an odd rational function too. This fit is within 1.9e-7 in float32.
constexpr float kSiluReach = 17;

/// For x within the reach.
template <class T>
TRAINCTL_HD inline T near_logistic(T x) {
  const T t = x * x;
  const T ratio =
      Quotient(polynomial(t, 0.249999985F, 0.0083788773F, 5.50908771e-05F, 8.25059487e-08F, 1.3768737e-11F),
               polynomial(t, 1.0F, 0.116848789F, 0.0016244452F, 5.21200809e-06F, 3.15374749e-09F));
  return MulAdd(x, ratio, Constant(x, 0.5F));
}

template <class T>
TRAINCTL_HD inline T silu(T x) {
  return IfThenElse(x < Constant(x, -kSiluReach), Constant(x, 0.0F),
                    x * near_logistic(Min(x, Constant(x, kSiluReach))));
}

template <class T>
TRAINCTL_HD inline T silu_slope(T x) {
  const T near = Max(Min(x, Constant(x, kSiluReach)), Constant(x, -kSiluReach));
  const T share = near_logistic(near);
  return MulAdd(near * share, Constant(x, 1.0F) - share, share);
}

template <class T>
TRAINCTL_HD inline T activated(Activation activation, T x) {
  switch (activation) {
    case Activation::identity: break;
    case Activation::relu: return rectified(x);
    case Activation::gelu: return gelu(x);
    case Activation::silu: return silu(x);
    case Activation::hardswish:
      return x * Min(rectified(x * Constant(x, 1.0F / 6) + Constant(x, 0.5F)), Constant(x, 1.0F));
  }
  return x;
}

/// dy times the slope at the input `x`. Where the slope shows in the output, that may stand in for `x`.
template <class T>
TRAINCTL_HD inline T activation_gradient(Activation activation, T dy, T x) {
  switch (activation) {
    case Activation::identity: break;
    case Activation::relu: return rectified_gradient(dy, x);
    case Activation::gelu: return dy * gelu_slope(x);
    case Activation::silu: return dy * silu_slope(x);
    case Activation::hardswish: {
      const T curved = dy * (x * Constant(x, 1.0F / 3) + Constant(x, 0.5F));
      return IfThenElse(x < Constant(x, 3.0F), IfThenElse(x > Constant(x, -3.0F), curved, Constant(x, 0.0F)),
                        dy);
    }
  }
  return dy;
}

/// `mean_dy` is the group's mean of dy, and `slope` its mean of dy (x - mean) over the variance.
template <class T>
TRAINCTL_HD inline T norm_input_gradient(T dy, T x, T mean, T scale, T mean_dy, T slope) {
  return (dy - mean_dy - (x - mean) * slope) * scale;
}

template <class T>
TRAINCTL_HD inline T clipped_mean(const UpdateRule& rule, T summed) {
  const T g = summed * Constant(summed, rule.gradient_scale);
  return rule.clip > 0 ? Min(Max(g, Constant(g, -rule.clip)), Constant(g, rule.clip)) : g;
}

/// Moves the momentum on, and returns the direction of PyTorch's Nesterov step.
template <class T>
TRAINCTL_HD inline T nesterov_direction(float momentum, T g, T& m) {
  m = Constant(g, momentum) * m + g;
  return g + Constant(g, momentum) * m;
}

/// `v` is Adam's second moment; the other optimizers leave it alone.
template <class T>
TRAINCTL_HD inline void update_weight(const UpdateRule& rule, const StepControl& step, bool decays, T summed,
                                      T& w, T& m, T& v) {
  const T lr = Constant(w, step.rate);
  const T momentum = Constant(w, rule.momentum);
  T g = clipped_mean(rule, summed);
  if (decays && rule.kind == OptimizerKind::adamw) {
    w = w - Constant(w, step.rate * rule.decay) * w;
  } else if (decays) {
    g = g + Constant(w, rule.decay) * w;
  }
  switch (rule.kind) {
    case OptimizerKind::sgd:
      m = momentum * m - lr * g;
      w = w + m;
      break;
    case OptimizerKind::nag:
      m = momentum * m - lr * g;
      w = w + (momentum * m - lr * g);
      break;
    case OptimizerKind::muon: w = w - lr * nesterov_direction(kMuonOthersMomentum, g, m); break;
    case OptimizerKind::signum: {
      const T zero = Constant(w, 0.0F);
      m = momentum * m - Constant(w, 1 - rule.momentum) * g;
      w = w + IfThenElse(m > zero, lr, IfThenElse(m < zero, zero - lr, zero));
      break;
    }
    case OptimizerKind::adam:
      m = momentum * m + Constant(w, 1 - rule.momentum) * g;
      v = Constant(w, kAdamBeta2) * v + Constant(w, 1 - kAdamBeta2) * g * g;
      w = w - lr * m / (Sqrt(v) + Constant(w, kAdamEpsilon));
      break;
    case OptimizerKind::adamw:
      m = m + Constant(w, 1 - rule.momentum) * (g - m);
      v = v + Constant(w, 1 - kAdamBeta2) * (g * g - v);
      w = w - Constant(w, step.rate * step.first_scale) * m /
                  (Sqrt(v * Constant(w, step.second_scale)) + Constant(w, kAdamEpsilon));
      break;
  }
}

/// `v` is Adam's second moment; the other optimizers leave it alone.
template <class T>
TRAINCTL_HD inline void catch_up_weight(OptimizerKind kind, const IdleEffect& effect, T& w, T& m, T& v) {
  const T zero = Constant(w, 0.0F);
  T direction = m;
  if (kind == OptimizerKind::adam || kind == OptimizerKind::adamw)
    direction = m / (Sqrt(v) + Constant(w, effect.epsilon));
  if (kind == OptimizerKind::signum)
    direction = IfThenElse(m > zero, Constant(w, 1.0F), IfThenElse(m < zero, Constant(w, -1.0F), zero));
  m = Constant(w, effect.m_by_w) * w + Constant(w, effect.m_by_m) * m;
  w = Constant(w, effect.w_by_w) * w + Constant(w, effect.w_by_d) * direction;
  v = Constant(w, effect.v_by_v) * v;
}

/// The signed number of levels that a worker sends for the residual `e`: -1, 0 or 1.
template <class T>
TRAINCTL_HD inline T quantized_sign(int bits, T e, T threshold) {
  const T zero = Constant(e, 0.0F);
  const T plus = Constant(e, 1.0F);
  const T minus = Constant(e, -1.0F);
  if (bits == 1) return IfThenElse(e > threshold, plus, minus);
  return IfThenElse(e >= threshold, plus, IfThenElse(zero - threshold >= e, minus, zero));
}

/// An element's share in its tensor's statistic.
template <class T>
TRAINCTL_HD inline T statistic_term(const Quantizer& quantizer, T e) {
  if (quantizer.takes_rms) return e * e;
  const T zero = Constant(e, 0.0F);
  return IfThenElse(e < zero, zero - e, e);
}

/// The sum of all workers' values. Both pulls come through here, which is why they agree bit for bit.
template <class T>
TRAINCTL_HD inline T dequantized(const Quantizer& quantizer, T count, T level) {
  const T signs = quantizer.bits == 1 ? count + count : count;
  return (signs - Constant(count, static_cast<float>(quantizer.workers))) * level;
}
