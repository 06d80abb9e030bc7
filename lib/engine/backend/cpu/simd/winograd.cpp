#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "lib/engine/backend/cpu/simd/winograd.cpp"
#include <hwy/foreach_target.h>

#include "lib/engine/backend/cpu/simd/winograd_filters-inl.h"

HWY_BEFORE_NAMESPACE();
namespace trainctl::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kTilePitch = int64_t{kWinogradPlanes + 1} * kLanes;

/// One plane of a block's transformed tiles. For each vector of channels and each tile, the 36 planes lie
/// side by side, so that transforms and products reach their operands at constant offsets. A spare place
/// comes first: each product overwrites the plane before its own, which is still in the cache.
struct Plane {
  float* data;
  int tiles, channels;

  int vectors() const { return ceil_div(channels, kLanes); }
  int64_t vector_stride() const { return tiles * kTilePitch; }
  float* at(int vector, int tile) const { return data + vector * vector_stride() + tile * kTilePitch; }
  Plane moved(int planes) const { return {data + int64_t{planes} * kLanes, tiles, channels}; }
};

/// Roughly, what a transform of one vector takes, in the time of as many multiply-adds.
constexpr int kTransformCost = 200;

/// A tile's square of pixels in an image, which may hang over the image's edges.
struct Square {
  float* image;
  int64_t corner, row_stride, pixel_stride;
  uint32_t rows, columns;  ///< A bit for each that the image has.

  HWY_INLINE bool has(int i, int j) const {
    return HWY_LIKELY((rows >> i & 1) != 0) && HWY_LIKELY((columns >> j & 1) != 0);
  }
  HWY_INLINE float* pixel(int i, int j) const { return image + (corner + i * row_stride + j * pixel_stride); }
};

// Inlined, these two would have the compiler work out and spill 36 addresses for each tile.
template <class Matrix, bool Whole>
HWY_NOINLINE void to_planes(const Square& square, int channels, float* planes) {
  const Wide d;
  const Square s = square;
  transform_square<Matrix>(
      [&](int i, int j) HWY_ATTR {
        return !s.has(i, j) ? Zero(d) : Whole ? LoadU(d, s.pixel(i, j)) : load_first(s.pixel(i, j), channels);
      },
      [&](int i, int j, Vec<Wide> value) HWY_ATTR { Store(value, d, planes + int64_t{6 * i + j} * kLanes); });
}

template <bool Whole>
HWY_NOINLINE void from_planes(const Square& square, int channels, float* planes) {
  const Wide d;
  const Square s = square;
  transform_square<OutputMatrix>(
      [&](int i, int j) HWY_ATTR { return Load(d, planes + int64_t{6 * i + j} * kLanes); },
      [&](int i, int j, Vec<Wide> value) HWY_ATTR {
        if (s.has(i, j))
          Whole ? StoreU(value, d, s.pixel(i, j)) : store_first(value, s.pixel(i, j), channels);
      });
}

/// Calls one of the two transforms above for each tile and each vector of channels.
template <int Side, auto Whole, auto Partial>
void transform_tiles(const TileBlock& block, const Tensor& image, const Plane& first_plane) {
  constexpr int kHalo = (Side - kTileSide) / 2;
  const int across = ceil_div(image.shape.w, kTileSide);
  const int down = ceil_div(block.out.shape.h, kTileSide);
  int64_t n = block.first / across / down;
  int tile_y = block.first / across % down;
  int tile_x = block.first % across;
  for (int tile = 0; tile < block.count; ++tile) {
    const int top = tile_y * kTileSide - kHalo + (kHalo > 0 ? block.halo : 0);
    const int left = tile_x * kTileSide - kHalo;
    Square square{image.data,
                  ((n * image.shape.h + top) * image.shape.w + left) * image.stride,
                  int64_t{image.shape.w} * image.stride,
                  image.stride,
                  places_inside(top, Side, image.shape.h),
                  places_inside(left, Side, image.shape.w)};
    for (int vector = 0, channels = image.shape.c; channels > 0; ++vector, channels -= kLanes) {
      (channels >= kLanes ? Whole : Partial)(square, channels, first_plane.at(vector, tile));
      square.corner += kLanes;
      block.ahead->keep_pace(kTransformCost);
    }
    if (++tile_x < across) continue;
    tile_x = 0;
    if (++tile_y < down) continue;
    tile_y = 0;
    ++n;
  }
}

template <class Matrix>
constexpr auto transform_in = transform_tiles<Matrix::kIn, to_planes<Matrix, true>, to_planes<Matrix, false>>;
constexpr auto transform_out = transform_tiles<kTileSide, from_planes<true>, from_planes<false>>;

/// Calls body(rows, first row) to cover the rows of a product, where `rows` is a constant. A block has as
/// many rows as the registers can hold sums for.
template <int Vectors, class Body>
HWY_INLINE void for_row_blocks(int count, const Body& body) {
  constexpr int kMost = std::min(kLanes, (kLanes == 16 ? 8 : 4) * (Vectors == 1 ? 2 : 1));
  int row = 0;
  for (; row + kMost <= count; row += kMost) body(std::integral_constant<int, kMost>(), row);
  if constexpr (kMost > 8) {
    if (row + 8 <= count) body(std::integral_constant<int, 8>(), std::exchange(row, row + 8));
  }
  if constexpr (kMost > 4) {
    if (row + 4 <= count) body(std::integral_constant<int, 4>(), std::exchange(row, row + 4));
  }
  if constexpr (kMost > 2) {
    if (row + 2 <= count) body(std::integral_constant<int, 2>(), std::exchange(row, row + 2));
  }
  if (row < count) body(std::integral_constant<int, 1>(), row);
}

/// Calls body(vectors, panel) for each panel of a matrix, where `vectors` is a constant.
template <class Body>
HWY_INLINE void for_panels(int all, const Body& body) {
  for (int first = 0; first < all;) {
    const Panel panel = Panel::around(first, all);
    if (panel.vectors == 1) body(std::integral_constant<int, 1>(), panel);
    if (panel.vectors == 2) body(std::integral_constant<int, 2>(), panel);
    if (panel.vectors == 3) body(std::integral_constant<int, 3>(), panel);
    first += panel.vectors;
  }
}

/// A block of a product, in registers.
template <class Terms, int Rows, int Vectors>
struct Sums {
  HWY_INLINE Sums() {
    TRAINCTL_UNROLLED for (auto& row : values) { TRAINCTL_UNROLLED for (auto& sum : row) sum = Zero(Wide()); }
  }

  HWY_INLINE void add(const float* column, int64_t row_stride, const float* row, int64_t vector_stride) {
    Vec<Wide> right[Vectors];
    TRAINCTL_UNROLLED for (int j = 0; j < Vectors; ++j) right[j] = Load(Wide(), row + j * vector_stride);
    TRAINCTL_UNROLLED for (int i = 0; i < Rows; ++i) {
      const Vec<Wide> left = Set(Wide(), column[i * row_stride]);
      TRAINCTL_UNROLLED for (int j = 0; j < Vectors; ++j) values[i][j] =
          Terms::add(values[i][j], left, right[j]);
    }
  }

  template <bool Accumulate>
  HWY_INLINE void store(float* to, int64_t row_stride, int64_t vector_stride) const {
    TRAINCTL_UNROLLED for (int i = 0; i < Rows; ++i) {
      TRAINCTL_UNROLLED for (int j = 0; j < Vectors; ++j) {
        float* place = to + i * row_stride + j * vector_stride;
        Store(Accumulate ? values[i][j] + Load(Wide(), place) : values[i][j], Wide(), place);
      }
    }
  }

  Vec<Wide> values[Rows][Vectors];
};

/// One panel of out = in filters. Meanwhile it fetches as much of what follows the panel, which is the next
/// one.
template <class Terms, int Vectors>
HWY_FLATTEN HWY_NOINLINE void multiply_by_panel(const Plane in, const float* panel, float* out,
                                                Lookahead& ahead) {
  const int depth = ceil_div(in.channels, Terms::kInAWord);
  const int64_t stride = in.vector_stride();
  const float* next = panel + int64_t{depth} * Vectors * kLanes;
  const int64_t next_step = std::min(16, ceil_div(Vectors * kLanes * (kLanes == 16 ? 8 : 4), in.tiles));
  for_row_blocks<Vectors>(in.tiles, [&](auto rows, int tile) HWY_ATTR {
    ahead.keep_pace(rows * Vectors * depth);
    Sums<Terms, rows, Vectors> sums;
    const float* filters = panel;
    const float* line = in.at(0, tile);
    for (int left = depth; left > 0; left -= kLanes, line += Terms::kInAWord * stride) {
      const float* end = line + std::min(left, kLanes);
#pragma GCC unroll 2
      for (const float* column = line; column != end; ++column, filters += int64_t{Vectors} * kLanes) {
        if constexpr (Vectors > 1) __builtin_prefetch(next += next_step, 0, 2);
        sums.add(column, kTilePitch, filters, kLanes);
      }
    }
    sums.template store<false>(out + tile * kTilePitch, kTilePitch, stride);
  });
}

template <class Terms>
void multiply_by_filters(const Plane& in, const float* filters, const Plane& out, Lookahead& ahead) {
  for_panels(out.vectors(), [&](auto vectors, const Panel& panel) HWY_ATTR {
    multiply_by_panel<Terms, vectors>(in, filters + panel.offset(0, ceil_div(in.channels, Terms::kInAWord)),
                                      out.at(panel.first, 0), ahead);
  });
}

/// One panel of gradient += dy' x.
template <class Terms, int Vectors>
HWY_FLATTEN HWY_NOINLINE void add_to_panel(const Plane dy, const float* x, bool first, float* panel,
                                           Lookahead& ahead) {
  constexpr int64_t kStep = Terms::kInAWord * kTilePitch;
  constexpr int64_t kWidth = int64_t{Vectors} * kLanes;
  const int depth = ceil_div(dy.tiles, Terms::kInAWord);
  const int64_t stride = dy.vector_stride();
  for_row_blocks<Vectors>(dy.channels, [&](auto rows, int channel) HWY_ATTR {
    ahead.keep_pace(rows * Vectors * depth);
    float* to = panel + channel * kWidth;
    constexpr int64_t kBlock = rows * kWidth;
    TRAINCTL_UNROLLED for (int64_t i = 0; i < kBlock; i += 16) __builtin_prefetch(to + 2 * kBlock + i, 1);
    Sums<Terms, rows, Vectors> sums;
    const float* column = dy.at(channel / kLanes, 0) + channel % kLanes;
#pragma GCC unroll 2
    for (int64_t k = 0; k < depth; ++k) sums.add(column + k * kStep, 1, x + k * kStep, stride);
    first ? sums.template store<false>(to, kWidth, kLanes) : sums.template store<true>(to, kWidth, kLanes);
  });
}

/// Leaves the words of each two vectors of channels in the place of the first.
template <class Terms>
void pair_channels(const Plane plane) {
  if constexpr (Terms::kInAWord == 2) {
    const Wide d;
    for (int vector = 0; vector < plane.vectors(); vector += 2) {
      const int64_t other = vector + 1 < plane.vectors() ? plane.vector_stride() : 0;
      for (float *place = plane.at(vector, 0), *end = plane.at(vector + 1, 0); place != end;
           place += kTilePitch) {
        __builtin_prefetch(place + kLanes, 0, 2);
        __builtin_prefetch(place + other + kLanes, 0, 2);
        Store(Terms::of_neighbours(Load(d, place), Load(d, place + other)), d, place);
      }
    }
  }
}

/// Returns the plane as a product over its tiles takes it. That is the plane before it, where two tiles share
/// words.
template <class Terms>
Plane pair_tiles(const Plane plane) {
  if constexpr (Terms::kInAWord == 2) {
    const Wide d;
    for (int vector = 0; vector < plane.vectors(); ++vector) {
      float* place = plane.at(vector, 0);
      for (int left = plane.tiles; left > 0; left -= 2, place += 2 * kTilePitch) {
        __builtin_prefetch(place + kLanes, 0, 2);
        __builtin_prefetch(place + kTilePitch + kLanes, 0, 2);
        Store(Terms::of_both(Load(d, place), left > 1 ? Load(d, place + kTilePitch) : Zero(d)), d,
              place - kLanes);
      }
    }
  }
  return plane.moved(1 - Terms::kInAWord);
}

int64_t product_cost(const Plane& in, const Plane& out, int terms_in_a_word) {
  return int64_t{kWinogradPlanes} * ceil_div(in.channels, terms_in_a_word) * out.vectors();
}

/// The rest of the chunk's tiles count too, since the lookahead is the chunk's.
void set_pace(const TileBlock& block, int64_t cost_of_a_tile) {
  const Shape& out = block.out.shape;
  block.ahead->spread_over(cost_of_a_tile *
                           (out.n * ceil_div(out.h, kTileSide) * ceil_div(out.w, kTileSide) - block.first));
}

template <class Terms>
void forward_with(const TileBlock& block) {
  const Plane x{block.room + kLanes, block.count, block.in.shape.c};
  const Plane y{block.room, block.count, block.out.shape.c};
  set_pace(block,
           int64_t{kTransformCost} * (x.vectors() + y.vectors()) + product_cost(x, y, Terms::kInAWord));
  transform_in<InputMatrix>(block, block.in, x);
  for (int p = 0; p < kWinogradPlanes; ++p) {
    pair_channels<Terms>(x.moved(p));
    multiply_by_filters<Terms>(x.moved(p), block.filters.plane(p), y.moved(p), *block.ahead);
  }
  transform_out(block, block.out, y);
}

// dx is the convolution of dy with the flipped filters, and their gradient is that of the sum of x dx. So
// both gradients take the same transform of dy, and x takes the adjoint of dx's transform, which needs no
// halo.
template <class Terms>
void backward_with(const TileBlock& block, const Tensor& input, bool first, const FilterPlanes& gradient) {
  const Plane dx{block.room, block.count, input.shape.c};
  const Plane x = dx.moved(1);
  const Plane dy{x.at(x.vectors(), 0), block.count, block.in.shape.c};
  const int64_t passes = block.out ? 2 : 1;
  set_pace(block, kTransformCost * (passes * x.vectors() + dy.vectors()) +
                      passes * product_cost(dy, x, Terms::kInAWord));
  transform_in<InputMatrix>(block, block.in, dy);
  transform_in<OutputAdjoint>(block, input, x);
  for (int p = 0; p < kWinogradPlanes; ++p) {
    const Plane left = pair_tiles<Terms>(dy.moved(p));
    const Plane right = pair_tiles<Terms>(x.moved(p));
    for_panels(x.vectors(), [&](auto vectors, const Panel& panel) HWY_ATTR {
      add_to_panel<Terms, vectors>(left, right.at(panel.first, 0), first,
                                   gradient.plane(p) + panel.offset(0, dy.channels), *block.ahead);
    });
    if (!block.out) continue;
    pair_channels<Terms>(dy.moved(p));
    multiply_by_filters<Terms>(dy.moved(p), block.filters.plane(p), dx.moved(p), *block.ahead);
  }
  if (block.out) transform_out(block, block.out, dx);
}

void forward(const TileBlock& block) {
  if (block.filters.bfloat16) return forward_with<RoundedTerms>(block);
  forward_with<FloatTerms>(block);
}

void backward(const TileBlock& block, Tensor x, bool first, FilterPlanes gradient) {
  if (block.filters.bfloat16) return backward_with<RoundedTerms>(block, x, first, gradient);
  backward_with<FloatTerms>(block, x, first, gradient);
}

}  // namespace

WinogradKernels winograd_table() {
  return {load_filters<true>, load_filters<false>, forward, backward, store_gradient};
}

}  // namespace trainctl::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace trainctl::cpu {
HWY_EXPORT(winograd_table);
WinogradKernels winograd_kernels() { return HWY_DYNAMIC_DISPATCH(winograd_table)(); }
}  // namespace trainctl::cpu
#endif
