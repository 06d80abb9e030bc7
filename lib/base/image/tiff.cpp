#include <tiffio.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <memory>
#include <mutex>
#include <numeric>

#include "lib/base/image/raster.h"

namespace trainctl {
namespace {

/// A file in memory, for libtiff.
struct TiffSource {
  ByteSpan file;
  toff_t at = 0;

  static TiffSource& of(thandle_t handle) { return *static_cast<TiffSource*>(handle); }
  static tmsize_t read(thandle_t handle, void* into, tmsize_t wanted) {
    auto& [file, at] = of(handle);
    const size_t count = at < file.size() ? text_of(file).copy(static_cast<char*>(into), wanted, at) : 0;
    at += count;
    return static_cast<tmsize_t>(count);
  }
  static toff_t seek(thandle_t handle, toff_t offset, int from) {
    auto& [file, at] = of(handle);
    return at = offset + (from == SEEK_CUR ? at : from == SEEK_END ? file.size() : 0);
  }
  static toff_t size(thandle_t handle) { return of(handle).file.size(); }
};

template <class T>
T field(TIFF* tiff, uint32_t tag) {
  T value = 0;
  TIFFGetFieldDefaulted(tiff, tag, &value);
  return value;
}

/// Interleaved samples of T's size, from strips or tiles. It gives the raster its number of channels.
template <class T>
std::vector<T> stored_samples(TIFF* tiff, Raster& raster) {
  const bool tiled = TIFFIsTiled(tiff) != 0;
  const int64_t stored = field<uint16_t>(tiff, TIFFTAG_SAMPLESPERPIXEL);
  const int64_t columns = tiled ? field<uint32_t>(tiff, TIFFTAG_TILEWIDTH) : raster.width;
  const int64_t rows = tiled ? field<uint32_t>(tiff, TIFFTAG_TILELENGTH)
                             : std::min<int64_t>(field<uint32_t>(tiff, TIFFTAG_ROWSPERSTRIP), raster.height);
  raster.channels = static_cast<int>(stored);
  std::vector<T> block(raster_of(rows, columns, raster.channels).size()), samples(raster.size());
  uint32_t index = 0;
  for (int64_t top = 0; top < raster.height; top += rows) {
    for (int64_t left = 0; left < raster.width; left += columns) {
      const auto bytes = static_cast<tmsize_t>(block.size() * sizeof(T));
      if ((tiled ? TIFFReadEncodedTile : TIFFReadEncodedStrip)(tiff, index++, block.data(), bytes) < 0)
        throw Unreadable();
      for (int64_t row = 0; row < std::min(rows, raster.height - top); ++row) {
        std::copy_n(&block[row * columns * stored], std::min(columns, raster.width - left) * stored,
                    &samples[((top + row) * raster.width + left) * stored]);
      }
    }
  }
  return samples;
}

/// CIE L*a*b* under D50 becomes sRGB, as in Pillow. libtiff's own conversion is for another display.
void lab_to_srgb(std::span<uint8_t, 3> pixel) {
  // From X, Y and Z as shares of D50's white, with Bradford's adaptation to D65.
  constexpr std::array<std::array<double, 3>, 3> kToLinear{
      {{3.02173, -1.61687, -0.40486}, {-0.94375, 1.91614, 0.02761}, {0.06937, -0.22899, 1.15962}}};
  const auto expanded = [](double f) { return f > 6.0 / 29 ? f * f * f : (f - 4.0 / 29) * 108 / 841; };
  const double lightness = (pixel[0] / 2.55 + 16) / 116;
  const std::array xyz{expanded(lightness + static_cast<int8_t>(pixel[1]) / 500.0), expanded(lightness),
                       expanded(lightness - static_cast<int8_t>(pixel[2]) / 200.0)};
  for (size_t c = 0; c < 3; ++c) {
    const double linear =
        std::clamp(std::inner_product(xyz.begin(), xyz.end(), kToLinear[c].begin(), 0.0), 0.0, 1.0);
    pixel[c] =
        std::lround(255 * (linear > 0.0031308 ? 1.055 * std::pow(linear, 1 / 2.4) - 0.055 : 12.92 * linear));
  }
}

}  // namespace

Raster read_tiff(ByteSpan file, const ReadRequest& /*request*/) {
  static std::once_flag silenced;  // It would print to standard error.
  std::call_once(silenced, [] {
    TIFFSetErrorHandler(nullptr);
    TIFFSetWarningHandler(nullptr);
  });
  TiffSource source{file};
  const std::unique_ptr<TIFF, void (*)(TIFF*)> owner(
      TIFFClientOpen(
          "", "rm", &source, TiffSource::read, TiffSource::read, TiffSource::seek,
          [](thandle_t) { return 0; }, TiffSource::size, nullptr, nullptr),
      TIFFClose);
  TIFF* tiff = owner.get();
  if (tiff == nullptr) throw Unreadable();
  Raster raster =
      raster_of(field<uint32_t>(tiff, TIFFTAG_IMAGELENGTH), field<uint32_t>(tiff, TIFFTAG_IMAGEWIDTH), 4);
  if (TIFFIsTiled(tiff) != 0)
    raster_of(field<uint32_t>(tiff, TIFFTAG_TILELENGTH), field<uint32_t>(tiff, TIFFTAG_TILEWIDTH), 4);
  raster.orientation = field<uint16_t>(tiff, TIFFTAG_ORIENTATION);
  if (std::array<char, 1024> cause{}; TIFFRGBAImageOK(tiff, cause.data()) == 0 ||
                                      field<uint16_t>(tiff, TIFFTAG_SAMPLEFORMAT) == SAMPLEFORMAT_INT)
    throw Unreadable("it is a TIFF of an unusual kind, such as signed or floating point; convert it to PNG");
  const auto colours = field<uint16_t>(tiff, TIFFTAG_PHOTOMETRIC);
  const auto stored = field<uint16_t>(tiff, TIFFTAG_SAMPLESPERPIXEL);
  const auto bits = field<uint16_t>(tiff, TIFFTAG_BITSPERSAMPLE);
  const bool has_triples = stored == 3 && field<uint16_t>(tiff, TIFFTAG_PLANARCONFIG) == PLANARCONFIG_CONTIG;
  // libtiff's own conversion would drop the low bytes, where a camera of 12 bits has most of its picture.
  if (bits == 16 &&
      ((colours == PHOTOMETRIC_MINISBLACK && stored == 1) || (colours == PHOTOMETRIC_RGB && has_triples))) {
    raster.deep = stored_samples<uint16_t>(tiff, raster);
    raster.white = UINT16_MAX;
    return raster;
  }
  if (colours == PHOTOMETRIC_CIELAB) {
    if (bits != 8 || !has_triples) throw Unreadable("it is a Lab TIFF of an unusual kind; convert it to PNG");
    raster.samples = stored_samples<uint8_t>(tiff, raster);
    for (size_t at = 0; at < raster.size(); at += 3)
      lab_to_srgb(std::span(raster.samples).subspan(at).first<3>());
    return raster;
  }
  // It can mirror but not turn, so it is asked for the order that the file has.
  std::vector<uint32_t> pixels(raster.size() / 4);
  if (TIFFReadRGBAImageOriented(tiff, raster.width, raster.height, pixels.data(), raster.orientation, 1) == 0)
    throw Unreadable();
  raster.samples.assign(octets(bytes_of(pixels)), octets(bytes_of(pixels)) + raster.size());
  raster.is_premultiplied = stored != 2;  // Grey with alpha is the one kind that it leaves as it is.
  return raster;
}

}  // namespace trainctl
