#pragma once

#include <cstdint>
#include <functional>
#include <stdexcept>
#include <vector>

#include "lib/base/core/bytes.h"

// What the reader of each format gives. Each throws Unreadable.
namespace trainctl {

/// Samples as the file holds them: grey or RGB, then any alpha.
struct Raster {
  int height = 0;
  int width = 0;
  int channels = 3;
  int white = 255;  ///< Above 255, the samples are in `deep`.
  int orientation = 1;

  bool is_premultiplied = false;
  std::vector<uint8_t> samples;
  std::vector<uint16_t> deep;

  size_t size() const { return size_t{1} * height * width * channels; }
};

struct ReadRequest {
  /// By how much an image of a height and width may be shrunk, where that is quicker.
  std::function<double(int, int)> spare_detail = [](int, int) { return 1.0; };
  /// The samples may be left out, if it shows without them that the file is whole.
  bool only_checks = false;
};

/// With no cause, the file is damaged or cut.
class Unreadable : public std::runtime_error {
 public:
  explicit Unreadable(const std::string& cause = "") : std::runtime_error(cause) {}
};

/// Without samples. Refuses a size past the limit, so it comes before any are allocated.
Raster raster_of(int64_t height, int64_t width, int channels);
/// From an EXIF block, with or without its "Exif" mark.
int exif_orientation(ByteSpan bytes);
inline const uint8_t* octets(ByteSpan bytes) { return reinterpret_cast<const uint8_t*>(bytes.data()); }

/// The size and depth alone, from the start of a file.
Raster read_jpeg_header(ByteSpan head);
Raster read_png_header(ByteSpan head);

Raster read_jpeg(ByteSpan file, const ReadRequest& request);
Raster read_png(ByteSpan file, const ReadRequest& request);
Raster read_gif(ByteSpan file, const ReadRequest& request);
Raster read_bmp(ByteSpan file, const ReadRequest& request);
Raster read_pnm(ByteSpan file, const ReadRequest& request);
Raster read_webp(ByteSpan file, const ReadRequest& request);
Raster read_tiff(ByteSpan file, const ReadRequest& request);
Raster read_heif(ByteSpan file, const ReadRequest& request);

}  // namespace trainctl
