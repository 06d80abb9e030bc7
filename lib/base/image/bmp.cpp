#include <array>
#include <bit>

#include "lib/base/image/raster.h"

// Windows and OS/2 bitmaps, plain or in runs. No small library for them is in both Debian and conda-forge.
namespace trainctl {
namespace {

constexpr size_t kBmpInfoAt = 14;

uint32_t little_endian(ByteSpan file, size_t at, size_t bytes) {
  if (at + bytes > file.size()) throw Unreadable();
  uint32_t value = 0;
  while (bytes-- > 0) value = value << 8 | octets(file)[at + bytes];
  return value;
}

struct BmpHeader {
  explicit BmpHeader(ByteSpan file)
      : pixels_at(little_endian(file, 10, 4)), info_bytes(little_endian(file, kBmpInfoAt, 4)) {
    constexpr uint32_t kPlain = 0, kRunsOf8Bits = 1, kRunsOf4Bits = 2, kWithMasks = 3;
    constexpr size_t kMasksAt = 54, kShortestWithAlphaMask = 56;
    const size_t field = is_os2() ? 2 : 4;
    width = static_cast<int32_t>(little_endian(file, 18, field));
    height = static_cast<int32_t>(little_endian(file, 18 + field, field));
    bits = little_endian(file, 20 + 2 * field, 2);
    if (!is_os2() && info_bytes < 40) throw Unreadable();
    if (bits != 1 && bits != 4 && bits != 8 && bits != 16 && bits != 24 && bits != 32) throw Unreadable();
    const uint32_t compression = is_os2() ? kPlain : little_endian(file, 30, 4);
    has_runs = (compression == kRunsOf8Bits && bits == 8) || (compression == kRunsOf4Bits && bits == 4);
    if (compression == kWithMasks) {
      for (size_t c = 0; c < (info_bytes < kShortestWithAlphaMask ? 3 : 4); ++c)
        masks.at(c) = little_endian(file, kMasksAt + 4 * c, 4);
    } else if (compression != kPlain && !has_runs) {
      throw Unreadable("it is a BMP with an unusual compression; convert it to PNG");
    } else if (bits == 16) {
      masks = {0x7c00, 0x03e0, 0x001f, 0};
    } else {
      masks = {0xff0000, 0xff00, 0xff, bits == 32 ? 0xff000000 : 0};
    }
  }

  bool is_os2() const { return info_bytes == 12; }

  size_t pixels_at;
  size_t info_bytes;
  int64_t width = 0;
  int64_t height = 0;  ///< Negative if the top row comes first.
  size_t bits = 0;
  bool has_runs = false;
  std::array<uint32_t, 4> masks{};  ///< Of red, green, blue and alpha.
};

/// The x-th of the values of `bits` that are packed from `at` on.
uint32_t packed_value(ByteSpan file, size_t at, size_t x, size_t bits) {
  const size_t bit = x * bits;
  const uint32_t value = little_endian(file, at + bit / 8, (bits + 7) / 8);
  return bits > 8 ? value : value >> (8 - bits - bit % 8) & ((1U << bits) - 1);
}

uint32_t palette_colour(ByteSpan file, const BmpHeader& header, size_t index) {
  const size_t at = kBmpInfoAt + header.info_bytes + index * (header.is_os2() ? 3 : 4);
  return at < header.pixels_at ? little_endian(file, at, 3) : 0;
}

/// Each pixel's place in the palette, row by row as they are stored. Pixels that the runs skip have place 0.
std::vector<uint8_t> expand_runs(ByteSpan file, const BmpHeader& header, const Raster& raster) {
  constexpr uint32_t kEndOfRow = 0, kEndOfImage = 1, kJump = 2;
  const size_t width = raster.width, height = raster.height;
  std::vector<uint8_t> places(width * height);
  size_t at = header.pixels_at;
  const auto next_byte = [&] { return little_endian(file, at++, 1); };
  for (size_t x = 0, y = 0; y < height && (y + 1 < height || x < width);) {
    const auto draw = [&](uint32_t place) {
      if (x < width) places[y * width + x++] = place;
    };
    const uint32_t repeats = next_byte(), code = next_byte();
    if (repeats > 0) {
      for (size_t i = 0; i < repeats; ++i)
        draw(packed_value(file, at - 1, i % (8 / header.bits), header.bits));
    } else if (code == kEndOfImage) {
      break;
    } else if (code == kEndOfRow) {
      x = 0;
      ++y;
    } else if (code == kJump) {
      x += next_byte();
      y += next_byte();
    } else {
      for (size_t i = 0; i < code; ++i) draw(packed_value(file, at, i, header.bits));
      at += (code * header.bits + 15) / 16 * 2;
    }
  }
  return places;
}

uint8_t masked_sample(uint32_t pixel, uint32_t mask) {
  if (mask == 0) return 0;
  const int shift = std::countr_zero(mask);
  const uint64_t sample = (pixel & mask) >> shift;
  return mask >> shift == UINT8_MAX ? sample : sample * UINT8_MAX / (mask >> shift);
}

}  // namespace

Raster read_bmp(ByteSpan file, const ReadRequest& /*request*/) {
  const BmpHeader header(file);
  Raster raster = raster_of(std::abs(header.height), header.width, header.masks[3] != 0 ? 4 : 3);
  const size_t row_bytes = (raster.width * header.bits + 31) / 32 * 4;
  if (!header.has_runs && header.pixels_at + row_bytes * raster.height > file.size()) throw Unreadable();
  const std::vector<uint8_t> expanded =
      header.has_runs ? expand_runs(file, header, raster) : std::vector<uint8_t>();
  raster.samples.resize(raster.size());
  uint8_t* out = raster.samples.data();
  bool uses_alpha = false;
  for (int y = 0; y < raster.height; ++y) {
    const size_t row = header.height < 0 ? y : raster.height - 1 - y;
    for (int x = 0; x < raster.width; ++x) {
      const uint32_t value = header.has_runs
                                 ? expanded[row * raster.width + x]
                                 : packed_value(file, header.pixels_at + row * row_bytes, x, header.bits);
      const uint32_t pixel = header.bits > 8 ? value : palette_colour(file, header, value);
      for (int c = 0; c < raster.channels; ++c) *out++ = masked_sample(pixel, header.masks[c]);
      uses_alpha = uses_alpha || (pixel & header.masks[3]) != 0;
    }
  }
  // Many programs leave the fourth byte of every pixel at zero, and do not mean an invisible image.
  for (size_t alpha = 3; raster.channels == 4 && !uses_alpha && alpha < raster.size(); alpha += 4)
    raster.samples[alpha] = UINT8_MAX;
  return raster;
}

}  // namespace trainctl
