#pragma once

#include "lib/base/core/shape.h"

namespace trainctl {

/// The flat buffers of a replica.
enum class Space {
  none,
  weights,
  gradients,
  accumulator,  ///< The gradients of a step's earlier passes.
  inbox,        ///< Other replicas' shares of what this one adds.
  statistics,   ///< BatchNorm's running means and variances.
  optimizer,
  control,
  codec,         ///< Residuals, velocities and levels.
  wire,          ///< What a codec sends and receives.
  errors,        ///< The sizes of what a codec was given, and of what it left out.
  outer,         ///< The momentum of local steps' shared weights, and what a delayed round has sent.
  average,       ///< The moving average of the weights, and then that of the statistics.
  sample,        ///< The index of a step's sampled classes.
  sample_inbox,  ///< The inbox of their rows, where a codec has the other.
  idle_rows,     ///< What a step's sampled rows have missed since they were last drawn.
  input,
  staging,  ///< The next batch's images, while a pass still reads its own.
  dataset,  ///< Every image, where the device keeps them.
  metrics,
  zeros,  ///< One for each channel of the widest BatchNorm. Never written.
  arena,  ///< Activations and their gradients.
};
constexpr int kSpaces = static_cast<int>(Space::arena) + 1;

enum class DType { f32, bf16, u8 };

constexpr size_t size_of(DType type) { return type == DType::f32 ? 4 : type == DType::bf16 ? 2 : 1; }

/// A channels-last tensor somewhere in a Space. With a stride wider than its channels it is a slice of a
/// concatenation. Records such as ExampleInfo are viewed as bytes.
struct View {
  Space space = Space::none;
  size_t offset = 0;  ///< In bytes.
  Shape shape;
  int stride = 0;  ///< Elements from one pixel to the next.
  DType type = DType::f32;
  int block = -1;  ///< In the arena: the allocation that it belongs to.

  static View dense(Space space, size_t offset, const Shape& shape, DType type = DType::f32) {
    return {space, offset, shape, shape.c, type};
  }
  /// For a tensor that an op makes and uses without storing it.
  static View unstored(const Shape& shape) { return dense(Space::none, 0, shape); }
  /// `count` floats from element `first` of a buffer.
  static View floats(Space space, int64_t first, int64_t count) {
    return count == 0 ? View{} : dense(space, first * sizeof(float), vector_shape(count));
  }
  static View bytes(Space space, size_t offset, size_t count) {
    return dense(space, offset, vector_shape(static_cast<int64_t>(count)), DType::u8);
  }

  explicit operator bool() const { return space != Space::none; }
  bool operator==(const View&) const = default;
  bool is_dense() const { return stride == shape.c || shape.pixels() == 1; }
  /// From the first byte to past the last.
  size_t extent() const { return ((shape.pixels() - 1) * stride + shape.c) * size_of(type); }

  View channels(int first, int count) const {
    View slice = *this;
    slice.offset += first * size_of(type);
    slice.shape.c = count;
    return slice;
  }
};

}  // namespace trainctl
