#include "lib/engine/backend/cpu/chunks.h"

#include <algorithm>

namespace trainctl::cpu {

Chunks::Chunks(const Shape& shape, int groups, int threads, int64_t pixels_wanted, Cut finest) {
  const int64_t wanted = std::min<int64_t>(pixels_wanted / (int64_t{shape.h} * shape.w), shape.n / threads);
  // A count that the threads share unevenly idles some of them for a whole chunk.
  const auto is_balanced = [&](int chunks) { return chunks % threads == 0 || chunks >= 8 * threads; };
  for (int size = 2; size <= wanted; ++size) {
    if (shape.n / groups % size == 0 && is_balanced(shape.n / size)) examples = size;
  }
  const int step = finest == Cut::tiles ? kTileSide : 1;
  const int bands_for_threads = finest == Cut::examples ? 1 : ceil_div(threads, shape.n);
  band_rows = std::max(1, ceil_div(shape.h, step) / bands_for_threads) * step;
  if (finest != Cut::examples && examples == 1)
    band_rows = static_cast<int>(std::clamp<int64_t>(pixels_wanted / shape.w / step * step, step, band_rows));
  // As even as that many bands can be.
  band_rows = round_up(ceil_div(shape.h, ceil_div(shape.h, band_rows)), step);
  bands = ceil_div(shape.h, band_rows);
  count = shape.n / examples * bands;
  together = bands_for_threads == 1 ? bands : 1;
}

Chunks Chunks::scaled(int stride) const {
  Chunks chunks = *this;
  chunks.band_rows *= stride;
  return chunks;
}

Chunks Chunks::with_halo(int above, int below) const {
  Chunks chunks = *this;
  chunks.above_ = above;
  chunks.below_ = std::max(0, below);
  return chunks;
}

Chunks Chunks::fresh() const { return are_examples_shared() ? *this : with_halo(-below_, below_); }

int64_t Chunks::elements(const Shape& shape) const {
  int64_t most = 0;
  for (int band = 0; band < bands; ++band)
    most = std::max(most, of(Tensor{nullptr, shape}, band).shape.elements());
  return most;
}

}  // namespace trainctl::cpu
