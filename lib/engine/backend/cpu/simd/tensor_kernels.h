#pragma once

#include "lib/engine/backend/cpu/simd/lookahead.h"
#include "lib/engine/backend/tensor.h"
#include "lib/engine/backend/tensor_ops.h"

// Single-threaded SIMD kernels for the ops of tensor_ops.h. Each is the code for the best instruction set of
// this processor.
namespace trainctl::cpu {

/// op::Map on a run of floats. dy may be null.
using MapKernel = void (*)(FunctionCall function, int64_t count, const float* x, const float* dy,
                           bool accumulate, float* y);
MapKernel map_kernel();

/// A matrix whose stride is 0 in a direction in which it is repeated, or summed.
struct Repeating {
  float* data;
  int64_t row_stride;
  int64_t column_stride;  ///< 0 or 1.
};

/// op::Combine on matrices. If nothing is summed, y may be a.
struct Combination {
  int64_t rows;
  int columns;
  Repeating a, b, y;
  op::Combine::Kind kind;
  float factor;
  bool accumulate;
};

/// op::Gather on one example. `sources` are offsets from x.
struct Gathering {
  int run;
  const int32_t* starts;
  const int64_t* sources;
  const float* x;
  Tensor y;
  bool accumulate;
};

struct CombineKernels {
  void (*combine)(const Combination& combination);
  /// Fills the runs of y from `first` to `end`.
  void (*gather)(const Gathering& gathering, int first, int end);
};
CombineKernels combine_kernels();

/// Passes that reduce over each pixel's channels. Whatever their ops may leave empty may be null.
struct PixelKernels {
  void (*softmax)(Tensor x, int groups, Tensor y);
  void (*softmax_backward)(Tensor y, Tensor dy, int groups, bool accumulate, Tensor dx);
  void (*layer_norm)(Tensor x, const float* gamma, const float* beta, float epsilon, Tensor moments,
                     Tensor y);
  /// `sums` become these pixels' share of dgamma, and then of dbeta.
  void (*layer_norm_backward)(Tensor x, const float* gamma, Tensor moments, Tensor dy, bool accumulate,
                              Tensor dx, float* sums);
};
PixelKernels pixel_kernels();

/// One example of a depthwise convolution or of its gradient, or a band of its rows. `taps` has a row for
/// each tap of the window.
struct DepthwiseImage {
  Tensor x, y, taps;
  Window window;
  int top_pad;  ///< How far above the first row of x the window of the first row of y begins.
  Lookahead* ahead;
};

struct DepthwiseKernels {
  void (*forward)(const DepthwiseImage& image);
  /// Computes x, as the gradient that comes from y.
  void (*backward)(const DepthwiseImage& image);
  /// Adds to the taps their gradient from these rows of x.
  void (*tap_gradient)(const DepthwiseImage& image);
};
using DepthwiseChooser = DepthwiseKernels (*)(const Window& window, int channels);
DepthwiseChooser depthwise_chooser();

}  // namespace trainctl::cpu
