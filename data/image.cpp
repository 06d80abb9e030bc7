#include "data/image.h"

#include <algorithm>
#include <cmath>

namespace trainctl {
namespace {

constexpr double kCentreFraction = 0.875;

/// A stretch of one axis, in pixels.
struct Extent {
  double start, length;
};

struct Box {
  Extent rows, columns;
};

Box centre_box(const ImageView& image, const Shape& shape, double fraction) {
  const double scale =
      fraction * std::min(double{1} * image.height / shape.h, double{1} * image.width / shape.w);
  return {{(image.height - scale * shape.h) / 2, scale * shape.h},
          {(image.width - scale * shape.w) / 2, scale * shape.w}};
}

/// Inception's crop: 8% to 100% of the area, at an aspect ratio from 3:4 to 4:3.
Box random_box(const ImageView& image, const Shape& shape, Random random) {
  for (int attempt = 0; attempt < 10; ++attempt) {
    const double area = double{random.uniform(0.08F, 1)} * image.height * image.width;
    const double aspect = std::pow(4.0 / 3, random.uniform(-1, 1)) * shape.w / shape.h;
    const double height = std::sqrt(area / aspect);
    const double width = height * aspect;
    if (height > image.height || width > image.width) continue;
    return {{random.uniform() * (image.height - height), height},
            {random.uniform() * (image.width - width), width}};
  }
  return centre_box(image, shape, 1);
}

/// The source pixels, and their weights, behind one output pixel.
struct Taps {
  int first = 0;
  std::vector<float> weights;
};

std::vector<Taps> triangle_filter(const Extent& extent, int source_size, int size) {
  const double step = extent.length / size;
  const double radius = std::max(step, 1.0);
  std::vector<Taps> filter(size);
  for (int i = 0; i < size; ++i) {
    const double centre = extent.start + (i + 0.5) * step;
    Taps& taps = filter[i];
    taps.first = std::max(0, static_cast<int>(std::lround(centre - radius)));
    float total = 0;
    for (int source = taps.first; source < std::min<long>(source_size, std::lround(centre + radius));
         ++source) {
      total += taps.weights.emplace_back(std::max(0.0, 1 - std::abs(source + 0.5 - centre) / radius));
    }
    for (float& weight : taps.weights) weight /= total;
  }
  return filter;
}

void resample(const ImageView& image, const Box& box, const Shape& shape, uint8_t* out) {
  const std::vector<Taps> columns = triangle_filter(box.columns, image.width, shape.w);
  const int left = columns.front().first;
  std::vector<float> blended(3 * (columns.back().first + columns.back().weights.size() - left));
  for (const Taps& rows : triangle_filter(box.rows, image.height, shape.h)) {
    std::fill(blended.begin(), blended.end(), 0.0F);
    const uint8_t* source = image.pixels + 3 * (int64_t{rows.first} * image.width + left);
    for (const float weight : rows.weights) {
      for (size_t i = 0; i < blended.size(); ++i) blended[i] += weight * static_cast<float>(source[i]);
      source += int64_t{3} * image.width;
    }
    for (const Taps& taps : columns) {
      const float* values = blended.data() + int64_t{3} * (taps.first - left);
      float sums[3] = {0.5F, 0.5F, 0.5F};  // So that truncation rounds.
      for (const float weight : taps.weights) {
        for (float& sum : sums) sum += weight * *values++;
      }
      for (const float sum : sums) *out++ = static_cast<uint8_t>(sum);
    }
  }
}

}  // namespace

void frame_image(const ImageView& image, const Framing& framing, std::span<uint8_t> out) {
  const Shape& shape = framing.shape;
  const bool small = is_small_image(shape);
  if (small && !framing.random && image.height == shape.h && image.width == shape.w) {
    std::copy_n(image.pixels, out.size(), out.begin());
    return;
  }
  const Box box = framing.random ? random_box(image, shape, *framing.random)
                                 : centre_box(image, shape, small ? 1 : kCentreFraction);
  resample(image, box, shape, out.data());
}

}  // namespace trainctl
