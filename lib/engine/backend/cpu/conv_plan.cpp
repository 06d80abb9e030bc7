#include "lib/engine/backend/cpu/conv_plan.h"

namespace trainctl::cpu {
namespace {

enum class Way { pointwise, winograd, unfolded, onednn, depthwise };

Way way_for(const ConvShape& conv) {
  // oneDNN adds up a filter gradient anew for each chunk, which costs large filters too much.
  constexpr int64_t kMostPairsForOneDnn = int64_t{32} * 32;
  const Window& window = conv.window;
  if (conv.is_depthwise) return Way::depthwise;
  if (conv.rounds && has_matrix_instructions() && conv.x.c >= 32) return Way::onednn;
  if (window == Window{}) return Way::pointwise;
  // Winograd needs most of a tile, and whole vectors, to win.
  if (window == Window{3, 3, 1, 1} && std::min(conv.x.h, conv.x.w) >= 3 && std::min(conv.x.c, conv.y.c) >= 8)
    return Way::winograd;
  // In a strided 1x1 filter gradient of few channels, oneDNN 2.6 and 3.13 write past their scratchpad.
  if (window.w == 1) return Way::unfolded;
  // Unfolding costs about the same for any number of filters, so it pays only with many.
  return conv.y.c >= 32 || int64_t{conv.x.c} * conv.y.c > kMostPairsForOneDnn ? Way::unfolded : Way::onednn;
}

ConvMethod choose_method(const ConvShape& conv) {
  constexpr std::array kMethods{pointwise_method, winograd_method, unfolded_method, onednn_method,
                                depthwise_method};
  return kMethods.at(static_cast<size_t>(way_for(conv)))();
}

bool multiplies_bfloat16(const ConvShape& conv) {
  if (!conv.rounds) return false;
  const Way way = way_for(conv);
  // Winograd magnifies the rounding five times, which flips too many ReLUs.
  if (way == Way::winograd && conv.decides_masks) return false;
  return way == Way::onednn ? has_bfloat16_instructions() : has_paired_instructions();
}

/// Filters are read once a chunk, so large ones want more pixels to pay for that.
int64_t chunk_pixels(const ConvShape& conv) {
  constexpr int kDepthwiseFloats = 32 << 10;
  const Shape &x = conv.x, &y = conv.y;
  const Window& window = conv.window;
  switch (way_for(conv)) {
    case Way::pointwise: return 200;
    case Way::winograd:
      return int64_t{winograd_tiles(x.c, y.c, conv.is_backward ? Flow::backward : Flow::forward)} * y.h *
             y.w / (int64_t{ceil_div(y.h, kTileSide)} * ceil_div(y.w, kTileSide));
    case Way::unfolded: return 400;
    case Way::depthwise:
      return std::max(kDepthwiseFloats / x.c / window.stride / window.stride, window.h / window.stride * y.w);
    case Way::onednn: break;
  }
  return std::max<int64_t>(512, int64_t{window.h} * window.w * std::min(x.c, y.c));
}

constexpr int kSliceStep = 8;

int sliced_channels(const ConvShape& conv) {
  return conv.sliced_like() == Flow::forward ? conv.y.c : conv.x.c;
}

int slice_width(int channels, int slices) {
  return slices == 1 ? channels : round_up(ceil_div(channels, slices), kSliceStep);
}

/// Each slice prepares the whole input again, so there are as few as will do.
int count_slices(const ConvShape& conv, Chunks::Cut finest, int threads) {
  constexpr int kWideSlice = 128;
  if (conv.is_depthwise) return 1;
  const int channels = sliced_channels(conv);
  const int most_chunks = Chunks(conv.y, 1, 1, 1, finest).count;
  int slices = 1;
  for (int more = 2; more <= threads; ++more) {
    const int width = slice_width(channels, more);
    if (threads % more != 0 || channels - (more - 1) * width < kSliceStep) continue;
    const bool idles = most_chunks < threads / slices;
    const bool lacks_pixels = conv.y.pixels() * slices / threads < 4 * chunk_pixels(conv);
    if (idles || (lacks_pixels && width >= kWideSlice)) slices = more;
  }
  return slices;
}

Chunks::Cut finest_cut(const ConvShape& conv, const ConvMethod& method) {
  // Unfolded bands would add to each other's dx. Under a wide padding, a band of y may have no row of x.
  const bool needs_examples =
      conv.pools || (way_for(conv) == Way::unfolded && conv.has_dx) || 2 * conv.window.pad >= conv.window.h;
  return needs_examples ? Chunks::Cut::examples : method.finest_cut;
}

}  // namespace

bool takes_rows_as_examples(const ConvShape& conv) { return way_for(conv) == Way::pointwise && !conv.pools; }

OpMethod method_for(const ConvShape& conv) { return choose_method(conv).description; }

ConvPlan::ConvPlan(const ConvShape& conv, int groups, int all_threads)
    : method(choose_method(conv)),
      slices(count_slices(conv, finest_cut(conv, method), all_threads)),
      slice_channels(slice_width(sliced_channels(conv), slices)),
      chunks(conv.y, groups, all_threads / slices, chunk_pixels(conv), finest_cut(conv, method)),
      x_chunks(chunks.scaled(conv.window.stride)),
      y_chunks(chunks),
      threads(std::min(all_threads / slices, chunks.count / chunks.together)),
      problem{conv.x, conv.y, conv.window, multiplies_bfloat16(conv), conv.x.c, conv.is_depthwise},
      emulates_bfloat16(conv.rounds && !has_bfloat16_instructions()) {
  const auto [height, width, stride, pad] = conv.window;
  if (conv.is_backward && way_for(conv) != Way::unfolded) {
    y_chunks = chunks.with_halo((height - 1 - pad) / stride, (stride - 1 + pad) / stride);
  } else {
    x_chunks = x_chunks.with_halo(pad, height - stride - pad);
  }
  problem.x.n = problem.y.n = chunks.examples;
  if (chunks.bands > 1) problem.y.h = chunks.band_rows;
}

}  // namespace trainctl::cpu
