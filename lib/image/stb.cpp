#include <stb/stb_image.h>

#include <algorithm>
#include <boost/endian/conversion.hpp>
#include <memory>

#include "lib/image/raster.h"

// PNG, GIF and BMP.
namespace trainctl {
namespace {

/// stb_image takes bytes past the end for zeros, so this notes whether it asked for any.
struct Source {
  ByteSpan left;
  bool ran_out = false;

  static int read(void* self, char* into, int wanted) {
    auto& source = *static_cast<Source*>(self);
    const std::string_view given = text_of(source.left).substr(0, wanted);
    source.ran_out = source.ran_out || (wanted > 0 && given.empty());
    source.left = source.left.subspan(given.copy(into, wanted));
    return static_cast<int>(given.size());
  }
  static void skip(void* self, int count) {
    ByteSpan& left = static_cast<Source*>(self)->left;
    left = left.subspan(std::min<size_t>(count, left.size()));
  }
  static int is_at_end(void* self) { return static_cast<Source*>(self)->left.empty() ? 1 : 0; }
};

template <class Sample>
void load_samples(ByteSpan file, Sample* (*load)(const stbi_io_callbacks*, void*, int*, int*, int*, int),
                  Raster& raster, std::vector<Sample>& samples) {
  const stbi_io_callbacks callbacks{Source::read, Source::skip, Source::is_at_end};
  Source source{file};
  const std::unique_ptr<Sample, void (*)(void*)> loaded(
      load(&callbacks, &source, &raster.width, &raster.height, &raster.channels, 0), stbi_image_free);
  if (!loaded || source.ran_out) throw Unreadable();
  samples.assign(loaded.get(), loaded.get() + raster.size());
}

uint32_t big_endian(ByteSpan file, size_t at) {
  return boost::endian::big_to_native(load<uint32_t>(file, at));
}

int png_orientation(ByteSpan file) {
  constexpr size_t kFrame = 12;  // A chunk's length, type and checksum.
  for (size_t at = 8; at + kFrame <= file.size(); at += kFrame + big_endian(file, at)) {
    if (text_of(file).substr(at + 4, 4) == "eXIf")
      return exif_orientation(bytes_of(text_of(file).substr(at + 8, big_endian(file, at))));
  }
  return 1;
}

}  // namespace

Raster read_png(ByteSpan file, const ReadRequest& /*request*/) {
  constexpr size_t kWidthAt = 16, kHeightAt = 20, kBitsAt = 24;
  if (file.size() <= kBitsAt) throw Unreadable();
  // An iPhone's own kind has one more chunk before the header.
  const ByteSpan head = file.subspan(text_of(file).substr(12, 4) == "CgBI" && file.size() > 40 ? 16 : 0);
  Raster raster = raster_of(big_endian(head, kHeightAt), big_endian(head, kWidthAt), 0);
  if (head[kBitsAt] == std::byte{16}) {
    raster.white = UINT16_MAX;
    load_samples(file, stbi_load_16_from_callbacks, raster, raster.deep);
  } else {
    load_samples(file, stbi_load_from_callbacks, raster, raster.samples);
  }
  raster.orientation = png_orientation(file);
  return raster;
}

Raster read_gif_or_bmp(ByteSpan file, const ReadRequest& /*request*/) {
  int width = 0;
  int height = 0;
  int channels = 0;
  if (stbi_info_from_memory(octets(file), static_cast<int>(file.size()), &width, &height, &channels) == 0)
    throw Unreadable();
  Raster raster = raster_of(std::abs(int64_t{height}), width, 0);  // Negative in a top-down BMP.
  load_samples(file, stbi_load_from_callbacks, raster, raster.samples);
  return raster;
}

}  // namespace trainctl
