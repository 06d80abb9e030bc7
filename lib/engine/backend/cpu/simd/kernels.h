#pragma once

#include "lib/engine/backend/cpu/simd/lookahead.h"
#include "lib/engine/backend/ops.h"
#include "lib/engine/math/scalar.h"

// Single-threaded SIMD kernels. Each table holds the code for the best instruction set of this processor.
namespace trainctl::cpu {

struct ChannelNorm {
  const float* mean;
  const float* scale;
  const float* beta;
};

/// Passes over activations. `sums` are runs of one float a channel, and are overwritten.
struct RowKernels {
  const char* instruction_set;
  void (*pointwise)(Tensor x, const float* bias, Tensor addend, Activation activation, Tensor y);
  /// Sums: dy after masking.
  void (*pointwise_backward)(Tensor dy, Tensor at, Activation activation, float* sums);
  /// Sums: a shift, x - shift, and its square. The shift keeps a large mean from swamping the variance.
  void (*shifted_sums)(Tensor x, float* sums);
  void (*normalize)(Tensor x, ChannelNorm norm, Tensor addend, Activation activation, Tensor y);
  /// Sums: dy, and dy (x - mean). First dy is zeroed where any mask is.
  void (*norm_sums)(Tensor dy, Tensor mask, Tensor x, ChannelNorm norm, Activation activation, float* sums);
  void (*norm_backward)(Tensor dy, Tensor x, ChannelNorm norm, Activation activation, const float* mean_dy,
                        const float* slope, bool accumulate, Tensor dx);
  /// dx = scale * dy * the activation's slope at norm(x), or += that. Sums: as norm_sums.
  void (*through_norm)(Tensor dy, Tensor x, ChannelNorm norm, Activation activation, bool accumulate,
                       Tensor dx, float* sums);
  void (*correct)(Tensor x, const float* mean, const float* offset, const float* slope, Tensor dx);
  void (*round_to_bfloat16)(Tensor x, Tensor y);
  /// Of one example, from its element `first` on.
  void (*dropout)(Tensor x, const ExampleInfo& example, int64_t first, const op::Dropout& op, Tensor y);
};
RowKernels row_kernels();

/// Each row of `windows` is the window of an output pixel, from `first` on, and then zeros.
struct Unfolding {
  Tensor x;
  int rows_above;  ///< The halo of a band of x.
  Window window;
  Shape output;
  int first;
  Tensor windows;
};

/// Passes that slide a window over an image.
struct WindowKernels {
  void (*pool_forward)(Tensor x, Window window, PoolKind kind, TensorOf<uint8_t> argmax, Tensor y);
  void (*pool_backward)(Tensor dy, Window window, PoolKind kind, TensorOf<uint8_t> argmax, bool accumulate,
                        Tensor dx);
  void (*unfold)(const Unfolding& unfolding);
  /// The adjoint, which adds to x.
  void (*fold)(const Unfolding& unfolding);
};
WindowKernels window_kernels();

/// Passes over a run of the flat buffers.
struct StateKernels {
  /// Returns whether every gradient was finite.
  bool (*update)(UpdateRule rule, StepControl step, bool decays, int count, const float* gradient,
                 float* weight, float* first, float* second);
  void (*catch_up)(OptimizerKind, IdleEffect, int count, float* weight, float* first, float* second);
  /// Returns the sum of statistic_term. Without `codes` it changes nothing.
  float (*encode)(Quantizer quantizer, math::Level level, int count, const float* gradient, float* velocity,
                  float* residual, uint32_t* codes);
  /// Reads `planes` if there are any, else `counts`.
  void (*decode)(Quantizer quantizer, float level, int count, const uint32_t* planes, const float* counts,
                 float* gradient);
};
StateKernels state_kernels();

struct Scored {
  Metrics metrics;
  int likeliest = 0;
};
/// Softmax cross-entropy of one example. It fills `gradient` unless that is null, and then finds the
/// likeliest.
using SoftmaxKernel = Scored (*)(const float* logits, int classes, int label, const math::LossTarget& target,
                                 int top_k, float* gradient);
SoftmaxKernel softmax_kernel();

/// c (m x n) = a (m x k) b (k x n), or += . Element (i, j) of a is at i * a_row + j * a_column.
struct MatrixProduct {
  int m, n, k;
  const float* a;
  int64_t a_row, a_column;
  const float* b;
  int64_t b_row;
  float* c;
  int64_t c_row;
  bool accumulate;
  Lookahead* ahead = nullptr;
};

/// For AVX-512's dot products. A word is a float's room, and holds two bfloat16 that are neighbours along k.
struct Bfloat16Kernels {
  /// a and b hold words, which k and the strides count.
  void (*multiply)(const MatrixProduct& product);
  double (*spin)(int rounds);
  /// Of each pixel's channels. Both fill an odd end with zeros, and write dense rows.
  void (*pair_columns)(Tensor from, float* words);
  /// Of each two pixels.
  void (*pair_rows)(Tensor from, float* words);
};

struct MatrixKernels {
  int lanes;
  void (*multiply)(const MatrixProduct& product);
  /// Does nothing but independent multiply-adds, and returns how many FLOPs.
  double (*spin)(int rounds);
  /// to = from', for blocks that fit in the first-level cache.
  void (*transpose)(Tensor from, Tensor to);
  Bfloat16Kernels bfloat16;  ///< All null if the processor lacks them.
};
MatrixKernels matrix_kernels();

}  // namespace trainctl::cpu
