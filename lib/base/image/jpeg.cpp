#include <cstdio>
// The library's header needs FILE.
#include <jpeglib.h>
// The numbers of the messages depend on the version that the header above defines.
#include <jerror.h>

#include <cstdlib>
#include <memory>

#include "lib/base/image/decode.h"
#include "lib/base/image/raster.h"

namespace trainctl {
namespace {

/// Each scan is a pass over the whole image, so a small file with thousands could take hours.
constexpr int kMostScans = 500;

/// libjpeg fills in what it cannot read with grey, and only warns.
void refuse_lost_data(j_common_ptr common, int /*level*/) {
  auto* info = reinterpret_cast<j_decompress_ptr>(common);
  switch (common->err->msg_code) {
    case JWRN_JPEG_EOF:
      // In a single Huffman scan, the end mark alone may be missing. Any more raises the next warning.
      if (info->output_height > 0 && info->arith_code == 0 && jpeg_has_multiple_scans(info) == 0) return;
      [[fallthrough]];
    case JWRN_HIT_MARKER:
    case JWRN_HUFF_BAD_CODE:
    case JWRN_MUST_RESYNC: throw Unreadable();
    default: return;
  }
}

void count_scans(j_common_ptr common) {
  if (reinterpret_cast<j_decompress_ptr>(common)->input_scan_number > kMostScans)
    throw Unreadable("its scans are past the limit of " + std::to_string(kMostScans));
}

[[noreturn]] void throw_error(j_common_ptr common) {
  throw Unreadable(common->err->msg_code == JERR_BAD_PRECISION
                       ? "it is a JPEG of more than 8 bits; convert it to PNG"
                       : "");
}

/// The inks are stored inverted, as Photoshop does and Pillow assumes.
void remove_black_ink(Raster& raster) {
  uint8_t* out = raster.samples.data();
  for (const uint8_t* in = out; in != raster.samples.data() + raster.size(); in += 4) {
    const int black = in[3];
    for (int c = 0; c < 3; ++c) *out++ = static_cast<uint8_t>((in[c] * black + 127) / 255);
  }
  raster.channels = 3;
  raster.samples.resize(raster.size());
}

/// Reads the header, and gives `read` the decoder to go on with.
template <class Read>
Raster with_jpeg_decoder(ByteSpan file, const Read& read) {
  jpeg_error_mgr errors{};
  jpeg_progress_mgr progress{.progress_monitor = count_scans};
  jpeg_decompress_struct info{.err = jpeg_std_error(&errors)};
  errors.error_exit = throw_error;
  errors.emit_message = refuse_lost_data;
  const std::unique_ptr<jpeg_decompress_struct, void (*)(j_decompress_ptr)> owner(&info,
                                                                                  jpeg_destroy_decompress);
  jpeg_create_decompress(&info);
  info.progress = &progress;
  jpeg_mem_src(&info, octets(file), file.size());
  jpeg_save_markers(&info, JPEG_APP0 + 1, UINT16_MAX);
  jpeg_read_header(&info, TRUE);
  return read(info);
}

/// Other segments may stand before the Exif one, and XMP has the same marker.
int orientation_of(const jpeg_decompress_struct& info) {
  for (const jpeg_marker_struct* marker = info.marker_list; marker != nullptr; marker = marker->next) {
    const ByteSpan segment = std::as_bytes(std::span(marker->data, marker->data_length));
    if (text_of(segment).starts_with("Exif")) return exif_orientation(segment);
  }
  return 1;
}

Raster read_jpeg_samples(jpeg_decompress_struct& info, const ReadRequest& request) {
  const bool has_inks = info.num_components == 4;
  Raster raster = raster_of(info.image_height, info.image_width, has_inks ? 4 : 3);
  raster.orientation = orientation_of(info);
  info.out_color_space = has_inks ? JCS_CMYK : JCS_RGB;
  const double spare = request.only_checks ? DCTSIZE : request.spare_detail(raster.height, raster.width);
  while (info.scale_denom < DCTSIZE && 2 * info.scale_denom <= spare) info.scale_denom *= 2;
  jpeg_start_decompress(&info);
  const size_t row_bytes = size_t{info.output_width} * raster.channels;
  raster.samples.resize(row_bytes * (request.only_checks ? 1 : info.output_height));
  while (info.output_scanline < info.output_height) {
    JSAMPROW row = raster.samples.data() + (request.only_checks ? 0 : row_bytes * info.output_scanline);
    jpeg_read_scanlines(&info, &row, 1);
  }
  if (request.only_checks) return raster;
  raster.height = static_cast<int>(info.output_height);
  raster.width = static_cast<int>(info.output_width);
  if (has_inks) remove_black_ink(raster);
  return raster;
}

}  // namespace

Raster read_jpeg_header(ByteSpan head) {
  return with_jpeg_decoder(head, [](const jpeg_decompress_struct& info) {
    if (info.data_precision != 8) throw Unreadable();
    return raster_of(info.image_height, info.image_width, info.num_components);
  });
}

Raster read_jpeg(ByteSpan file, const ReadRequest& request) {
  return with_jpeg_decoder(file,
                           [&](jpeg_decompress_struct& info) { return read_jpeg_samples(info, request); });
}

Bytes encode_jpeg(const ImageView& image) {
  constexpr int kQuality = 85;
  jpeg_error_mgr errors{};
  jpeg_compress_struct info{.err = jpeg_std_error(&errors)};
  errors.error_exit = [](j_common_ptr) { throw std::runtime_error("cannot write an image as a JPEG"); };
  const std::unique_ptr<jpeg_compress_struct, void (*)(j_compress_ptr)> owner(&info, jpeg_destroy_compress);
  jpeg_create_compress(&info);
  unsigned char* file = nullptr;
  unsigned long size = 0;
  jpeg_mem_dest(&info, &file, &size);
  info.image_height = image.height;
  info.image_width = image.width;
  info.input_components = 3;
  info.in_color_space = JCS_RGB;
  jpeg_set_defaults(&info);
  jpeg_set_quality(&info, kQuality, TRUE);
  jpeg_start_compress(&info, TRUE);
  while (info.next_scanline < info.image_height) {
    JSAMPROW row = const_cast<uint8_t*>(image.pixels) + size_t{3} * image.width * info.next_scanline;
    jpeg_write_scanlines(&info, &row, 1);
  }
  jpeg_finish_compress(&info);
  const std::unique_ptr<unsigned char, void (*)(void*)> written(file, std::free);
  return copy_of(std::as_bytes(std::span(file, size)));
}

}  // namespace trainctl
