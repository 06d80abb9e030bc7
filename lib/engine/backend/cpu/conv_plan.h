#pragma once

#include "lib/engine/backend/cpu/conv_engine.h"

namespace trainctl::cpu {

/// What decides how a convolution is computed.
struct ConvShape {
  Shape x, y;
  Window window;
  bool rounds = false;  ///< To bfloat16.
  bool pools = false;   ///< Its output, so that only whole examples will do.
  /// It is a forward pass among ReLUs, where an error also changes which gradients pass at all.
  bool decides_masks = false;
  bool is_depthwise = false;
  bool is_backward = false, has_dx = false;

  /// Whose channels may be cut into slices. With no dx, the filters' gradient can be cut by outputs, of which
  /// a first layer has many more than inputs.
  Flow sliced_like() const { return has_dx ? Flow::backward : Flow::forward; }
};

inline ConvShape shape_of(const op::ConvForward& op) {
  return {op.x.shape,     op.y.shape,          op.window,
          op.rounds,      op.pool.has_value(), !op.input_norm || op.input_activation == Activation::relu,
          op.is_depthwise};
}
inline ConvShape shape_of(const op::ConvBackward& op) {
  return {op.x.shape, op.dy.shape,     op.window, op.rounds,          op.unpool.has_value(),
          false,      op.is_depthwise, true,      op.dx || op.through};
}

/// How one convolution is cut up and computed. The channels of y, or backward those of dx if it has one, may
/// be cut into slices. Each slice then has threads of its own, which share out all chunks.
struct ConvPlan {
  ConvPlan(const ConvShape& conv, int groups, int all_threads);

  ConvMethod method;
  int slices, slice_channels;
  Chunks chunks;  ///< Of y.
  /// The same chunks as the engine reads them. Either x or y has a halo.
  Chunks x_chunks, y_chunks;
  int threads;  ///< Of a slice.
  ConvProblem problem;
  /// The processor multiplies only floats, so the operands have to be rounded for it.
  bool emulates_bfloat16;
};

/// To our matrix product each row of an image may as well be an example, and then a chunk fits in the cache
/// however large the images are.
bool takes_rows_as_examples(const ConvShape& conv);

OpMethod method_for(const ConvShape& conv);

}  // namespace trainctl::cpu
