#pragma once

#include <array>

namespace trainctl {

/// The element-wise layers that kernels apply on their way, with no pass of their own. The others are files
/// of functions/.
enum class Activation { identity, relu, hardswish, gelu, silu };

struct ActivationFacts {
  const char* name;  ///< As PyTorch names the operator.
  /// Whether its slope can be told from its output, so that backward needs no copy of its input.
  bool slope_shows_in_output;
  const char* onnx;  ///< An expression of ONNX's operators, in x.
};

/// In the order of Activation. The functions themselves are in formulas.inc.
inline constexpr std::array kActivations{
    ActivationFacts{"identity", true, "Identity(x)"}, ActivationFacts{"relu", true, "Relu(x)"},
    ActivationFacts{"hardswish", false, "HardSwish(x)"},
    ActivationFacts{"gelu", false, "Mul(Mul(x, 0.5), Add(Erf(Mul(x, 0.70710678)), 1))"},
    ActivationFacts{"silu", false, "Mul(x, Sigmoid(x))"}};

inline const ActivationFacts& facts_of(Activation activation) {
  return kActivations.at(static_cast<std::size_t>(activation));
}

/// A file of functions/, by its index for visit_function, and the numbers that it takes.
struct FunctionCall {
  int index = 0;
  float a = 0, b = 0;
};

}  // namespace trainctl
