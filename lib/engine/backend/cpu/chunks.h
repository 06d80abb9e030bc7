#pragma once

#include "lib/engine/backend/cpu/context.h"

// A batch is worked on in chunks that fit in a core's cache: whole examples, or bands of their rows where
// an example is too large or threads outnumber examples.
namespace trainctl::cpu {

struct Chunks {
  /// How fine. Bands for Winograd are whole rows of its tiles.
  enum class Cut { examples, tiles, rows };

  /// Chunks of about `pixels_wanted` that never straddle one of BatchNorm's groups.
  Chunks(const Shape& shape, int groups, int threads, int64_t pixels_wanted = kUsualPixels,
         Cut finest = Cut::rows);

  static constexpr int64_t kUsualPixels = 1024;

  int examples = 1;
  int bands = 1;  ///< Of an example.
  int band_rows = 0;
  int count = 1;
  /// So many chunks in a row can go to one thread. That is all of an example, unless threads would then idle.
  int together = 1;

  /// The same chunks of a tensor with `stride` times as many rows.
  Chunks scaled(int stride) const;
  /// Each band also takes in so many rows of its neighbours, where the image has them.
  Chunks with_halo(int above, int below) const;
  /// The part of each chunk that its thread has not read with the chunk before.
  Chunks fresh() const;
  /// Whether a band's halo may belong to another thread.
  bool are_examples_shared() const { return together < bands; }

  template <class T>
  TensorOf<T> of(const TensorOf<T>& tensor, int64_t chunk) const {
    if (bands == 1) return tensor.examples(static_cast<int>(chunk) * examples, examples);
    TensorOf<T> part = tensor.examples(static_cast<int>(chunk / bands), 1);
    const int first = static_cast<int>(chunk % bands) * band_rows;
    const int top = std::min(tensor.shape.h, first - rows_above(chunk));
    const int end = chunk % bands + 1 == bands ? tensor.shape.h : first + band_rows + below_;
    if (part) part.data = part.pixel(0, top, 0);
    part.shape.h = std::min(tensor.shape.h, end) - top;
    return part;
  }
  /// The chunk after this one, or nothing.
  Tensor after(const Tensor& tensor, int64_t chunk) const {
    return chunk + 1 < count ? of(tensor, chunk + 1) : Tensor{};
  }
  int rows_above(int64_t chunk) const {
    return chunk % bands == 0 ? 0 : std::min(above_, static_cast<int>(chunk % bands) * band_rows);
  }
  /// Of the largest chunk.
  int64_t elements(const Shape& shape) const;
  int64_t group(int64_t chunk, int groups) const { return chunk / (count / groups); }

 private:
  int above_ = 0, below_ = 0;
};

}  // namespace trainctl::cpu
