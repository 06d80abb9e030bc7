#pragma once

#include <optional>
#include <span>
#include <vector>

#include "lib/core/bytes.h"
#include "lib/core/random.h"
#include "lib/core/shape.h"

namespace trainctl {

/// 8-bit RGB, channels last.
struct ImageView {
  int height = 0;
  int width = 0;
  const uint8_t* pixels = nullptr;
};

/// How an image of any size becomes one of the model's.
struct Framing {
  Shape shape;
  /// Draws a random resized crop. Without it the centre is taken: all that fits for a small shape, and seven
  /// eighths of that for a large one.
  std::optional<Random> random;
};

/// Crops and resamples with the antialiased bilinear filter of Pillow and torchvision.
void frame_image(const ImageView& image, const Framing& framing, std::span<uint8_t> out);

}  // namespace trainctl
