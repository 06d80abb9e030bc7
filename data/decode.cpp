#include "data/decode.h"

#include <libexif/exif-data.h>
#include <stb/stb_image.h>

#include <algorithm>

namespace trainctl {
namespace {

using namespace std::string_view_literals;

const stbi_uc* raw(ByteSpan bytes) { return reinterpret_cast<const stbi_uc*>(bytes.data()); }

bool is_supported(const std::string& format) {
  return format == "JPEG" || format == "PNG" || format == "GIF" || format == "BMP" || format == "PNM";
}

std::optional<Shape> header_size(ByteSpan bytes) {
  Shape shape;
  if (stbi_info_from_memory(raw(bytes), static_cast<int>(bytes.size()), &shape.w, &shape.h, &shape.c) == 0)
    return std::nullopt;
  shape.h = std::abs(shape.h);  // Negative in a top-down BMP.
  return shape;
}

/// stb_image reads missing bytes of these formats as zeros.
bool is_cut_short(const std::string& format, ByteSpan file, const Shape& shape) {
  if (format == "BMP") return load<uint32_t>(file, 2) > file.size();
  return format == "PNM" && std::ssize(file) < shape.elements();
}

int exif_orientation(ByteSpan jpeg) {
  const std::unique_ptr<ExifData, void (*)(ExifData*)> exif(exif_data_new_from_data(raw(jpeg), jpeg.size()),
                                                            exif_data_unref);
  const ExifEntry* entry =
      exif ? exif_content_get_entry(exif->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION) : nullptr;
  if (entry == nullptr || entry->format != EXIF_FORMAT_SHORT || entry->size < 2) return 1;
  return exif_get_short(entry->data, exif_data_get_byte_order(exif.get()));
}

}  // namespace

std::string image_format(ByteSpan head) {
  const std::string_view text = text_of(head);
  const auto has = [&](size_t offset, std::string_view magic) {
    return text.size() >= offset && text.substr(offset).starts_with(magic);
  };
  if (has(0, "\xFF\xD8\xFF")) return "JPEG";
  if (has(0, "\x89PNG")) return "PNG";
  if (has(0, "GIF8")) return "GIF";
  if (has(0, "BM") && has(15, "\0\0\0"sv)) return "BMP";
  if (has(0, "P5\n") || has(0, "P6\n") || has(0, "P5 ") || has(0, "P6 ")) return "PNM";
  if (has(0, "RIFF") && has(8, "WEBP")) return "WebP";
  if (has(4, "ftypavi")) return "AVIF";
  if (has(4, "ftyphei") || has(4, "ftyphev") || has(4, "ftypmif1")) return "HEIC";
  if (has(0, "II*\0"sv) || has(0, "MM\0*"sv)) return "TIFF";
  return "";
}

std::optional<Shape> quick_look(ByteSpan head, ByteSpan tail) {
  const std::string format = image_format(head);
  const std::string_view end = text_of(tail);
  const bool ends_well = (format == "JPEG" && end.ends_with("\xFF\xD9")) ||
                         (format == "PNG" && end.ends_with("IEND\xAE\x42\x60\x82"));
  const std::optional<Shape> shape = ends_well ? header_size(head) : std::nullopt;
  return shape && shape->pixels() <= kMostImagePixels ? shape : std::nullopt;
}

DecodedImage::DecodedImage(ByteSpan file, const std::string& name) : decoded_(nullptr, stbi_image_free) {
  const std::string format = image_format(file);
  if (format.empty()) throw BadImage(name, file.empty() ? "it is empty" : "it is not an image");
  if (!is_supported(format)) throw BadImage(name, format + " is not supported; convert it to JPEG or PNG");
  const std::optional<Shape> shape = header_size(file);
  if (shape && shape->pixels() > kMostImagePixels) {
    throw BadImage(name, fmt::format("{}x{} pixels are past the limit of {} million", shape->w, shape->h,
                                     kMostImagePixels / 1'000'000));
  }
  int channels = 0;
  if (shape && !is_cut_short(format, file, *shape)) {
    decoded_.reset(stbi_load_from_memory(raw(file), static_cast<int>(file.size()), &view_.width,
                                         &view_.height, &channels, 3));
  }
  if (!decoded_ || view_.width < 1 || view_.height < 1)
    throw BadImage(name, fmt::format("it is a damaged or cut {}", format));
  view_.pixels = decoded_.get();
  if (format == "JPEG") orient(exif_orientation(file));
}

void DecodedImage::orient(int orientation) {
  if (orientation < 2 || orientation > 8) return;
  const bool transposed = orientation >= 5;
  const bool rows_reversed = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  const bool columns_reversed = orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8;
  const ImageView stored = view_;
  if (transposed) std::swap(view_.height, view_.width);
  turned_.resize(size_t{3} * view_.height * view_.width);
  uint8_t* out = turned_.data();
  for (int y = 0; y < view_.height; ++y) {
    for (int x = 0; x < view_.width; ++x) {
      int64_t row = transposed ? x : y;
      int64_t column = transposed ? y : x;
      if (rows_reversed) row = stored.height - 1 - row;
      if (columns_reversed) column = stored.width - 1 - column;
      out = std::copy_n(stored.pixels + 3 * (row * stored.width + column), 3, out);
    }
  }
  view_.pixels = turned_.data();
  decoded_.reset();
}

}  // namespace trainctl
