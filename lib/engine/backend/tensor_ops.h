#pragma once

#include <memory>
#include <vector>

#include "lib/engine/backend/view.h"
#include "lib/engine/math/activation.h"

// The ops from which layers other than dense convolutions, BatchNorm and pooling are made. ops.h has the
// rules for all ops. Any view of these may be a slice of channels, and need not be aligned. A value that is
// the same for all examples has an n of 1 and is always float32, so Fill, Map, Combine and Gather take any
// mix of types. Parameters and their gradients are dense float32. No output shares memory with an input.
namespace trainctl::op {

/// y becomes `values`, which has one number for all elements or one for each.
struct Fill {
  View y;
  std::shared_ptr<const std::vector<float>> values;
};

/// y = function(x), or if there is a `dy`, y = dy times the function's slope at x.
struct Map {
  View x, dy, y;
  FunctionCall function;
  bool accumulate = false;
};

/// y = factor (a + b), factor (a b), or with no b, factor a. Each extent of each view is either 1 or the
/// largest of the three. An input with an extent of 1 is repeated along it, and an output is summed along it.
struct Combine {
  enum class Kind { add, multiply };

  View a, b, y;
  Kind kind = Kind::add;
  float factor = 1;
  bool accumulate = false;

  Shape domain() const { return broadcast(broadcast(a.shape, b ? b.shape : a.shape), y.shape); }
};

/// Cuts each example of x and of y into runs of `run` elements. Run i of y is the sum of the runs of x that
/// `sources` lists from starts[i] to starts[i + 1], and zero if it lists none. `run` divides the channels of
/// both.
struct Gather {
  struct Table {
    int run = 1;
    std::vector<int32_t> starts, sources;
  };

  View x, y;
  std::shared_ptr<const Table> table;
  bool accumulate = false;
};

/// y = factor a b, for many matrices. A view has a matrix for each n, h and head, with w rows. The heads
/// share its channels equally, as the matrices' columns. All three views are of one type.
struct MatMul {
  View a, b, y;
  int heads = 1;
  bool transposes_a = false, transposes_b = false;  ///< Never both.
  float factor = 1;
  bool accumulate = false;
  bool rounds = false;  ///< A back end may round the float32 factors of each product to bfloat16.
};

/// Over each of `groups` equal shares of a pixel's channels.
struct Softmax {
  View x, y;
  int groups = 1;
};

struct SoftmaxBackward {
  View y, dy, dx;
  int groups = 1;
  bool accumulate = false;
};

/// Over the channels of each pixel. gamma and beta may each be empty. `moments` is float32 with two channels,
/// each pixel's mean and the inverse of its deviation, and is empty where no backward pass follows.
struct LayerNorm {
  View x, gamma, beta, y, moments;
  float epsilon = 0;
};

/// gamma, dgamma, dbeta and dx may each be empty.
struct LayerNormBackward {
  View x, gamma, moments, dy, dx, dgamma, dbeta;
  bool accumulate = false;
};

/// A convolution with one filter for each channel. The weights are {channels, height, width, 1}. For a Target
/// that fuses, the planner turns this op and the next into ConvForward and ConvBackward.
struct Depthwise {
  View x, weights, y;
  Window window;
};

/// dx may be empty.
struct DepthwiseBackward {
  View x, weights, dy, dweights, dx;
  Window window;
  bool accumulate = false;
};

}  // namespace trainctl::op
